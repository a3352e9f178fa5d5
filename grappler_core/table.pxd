cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from grappler_core.types cimport NONE, Span, equal, prefetch, span_of

cdef struct Key:
    const uint8_t* data
    int32_t size
    int32_t salt  # equal bytes with different salts are different keys

cdef struct Slot:
    uint32_t hash
    int32_t id_plus_one  # so that zeroed memory is an empty table


@cython.final
cdef class Arena:
    cdef list buffers
    cdef vector[uint8_t*] blocks
    cdef uint8_t* cursor
    cdef Py_ssize_t room
    cdef Span hold(self, buffer) except *
    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL nogil
    cdef object view(self, Span span)


cdef class Table:
    cdef Arena arena
    cdef vector[Key] keys
    cdef Slot* slots
    cdef size_t mask
    cdef uint64_t[2] seeds
    cdef int reserve(self, size_t n_keys) except -1 nogil
    cdef int32_t insert(self, Span key, int32_t salt, uint32_t hash) except -1 nogil
    cdef int32_t index_keys(self, const uint32_t* hashes) noexcept nogil
    cdef int32_t intern(self, Span key, int32_t salt=*) except -1 nogil


cdef void keep_freed_memory() noexcept nogil
cdef void advise_huge_pages(const void* start, size_t size) noexcept nogil


cdef extern from *:
    """
    #if defined(__SIZEOF_INT128__)
    static inline uint64_t grappler_fold(uint64_t a, uint64_t b) {
        unsigned __int128 product = (unsigned __int128) a * b;
        return (uint64_t) product ^ (uint64_t) (product >> 64);
    }
    #else
    #include <intrin.h>
    static inline uint64_t grappler_fold(uint64_t a, uint64_t b) { return a * b ^ __umulh(a, b); }
    #endif
    """
    # Both halves of the 128-bit product, xored.
    uint64_t _fold "grappler_fold" (uint64_t a, uint64_t b) noexcept nogil


cdef inline uint64_t _word_at(const uint8_t* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline uint32_t hash_of(Table table, Span key, int32_t salt) noexcept nogil:
    # One multiplication for each 16 bytes; the last 16 may overlap those before.
    cdef uint64_t state = table.seeds[0] ^ (<uint64_t> key.size << 32 | <uint32_t> salt), low = 0, high = 0
    cdef Py_ssize_t offset = 0
    while offset + 16 < key.size:
        state = _fold(_word_at(key.data + offset) ^ table.seeds[1], _word_at(key.data + offset + 8) ^ state)
        offset += 16
    if key.size >= 8:
        low, high = _word_at(key.data + max(key.size - 16, 0)), _word_at(key.data + key.size - 8)
    else:
        for offset in range(key.size):
            low = low << 8 | key.data[offset]
    return _fold(low ^ table.seeds[1], high ^ state) * 0x9E3779B97F4A7C15ULL >> 32


cdef inline Span key_of(Table table, int32_t id) noexcept nogil:
    return span_of(table.keys[id].data, table.keys[id].size)


cdef inline void expect(Table table, uint32_t hash) noexcept nogil:
    prefetch(&table.slots[hash & table.mask])


cdef inline int32_t probe(Table table, Span key, int32_t salt, uint32_t hash) noexcept nogil:
    cdef size_t index = hash & table.mask
    cdef int32_t id
    while table.slots[index].id_plus_one:
        id = table.slots[index].id_plus_one - 1
        if table.slots[index].hash == hash and table.keys[id].salt == salt and equal(key_of(table, id), key):
            return id
        index = (index + 1) & table.mask
    return NONE


cdef inline int32_t find(Table table, Span key, int32_t salt=0) noexcept nogil:
    return probe(table, key, salt, hash_of(table, key, salt))


cdef inline int copy_into(Arena arena, Span* span) except -1 nogil:
    # Points the span at a lasting copy. Returning one would take the GIL, to check for an error.
    cdef uint8_t* copy = arena.allocate(span.size)
    if span.size:
        memcpy(copy, span.data, span.size)
    span.data = copy
    return 0
