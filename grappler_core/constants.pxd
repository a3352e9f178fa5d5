from libc.stdint cimport int32_t, int64_t, uint8_t

from grappler_core.catalog cimport Catalog

# The DataTypes that kernels compute in.
cdef enum:
    FLOAT32 = 1
    INT32 = 3
    INT64 = 9

cpdef enum:
    MAX_SMALL_BYTES = 1024  # a larger constant is not copied into the catalog, but referred to where it is

cdef enum:
    MAX_SMALL_RANK = 5  # TensorFlow broadcasts no more dimensions

cdef union Elements:
    uint8_t[MAX_SMALL_BYTES] raw
    float[MAX_SMALL_BYTES / 4] float32
    int32_t[MAX_SMALL_BYTES / 4] int32
    int64_t[MAX_SMALL_BYTES / 8] int64

cdef struct Small:
    int32_t dtype
    int32_t rank
    int64_t[MAX_SMALL_RANK] shape
    Py_ssize_t size
    Elements elements

cdef bint read_small(Catalog catalog, int32_t kind, Small* tensor) except -1
cdef object first_element(Small* tensor)
cdef int32_t intern_small(Catalog catalog, Small* tensor) except -1
