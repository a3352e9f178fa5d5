"""`functools.cached_property` without the lock that it has before Python 3.12, which costs more than most values do."""

cimport cython


@cython.final
cdef class cached_property:
    cdef object compute
    cdef str name

    def __init__(self, compute):
        self.compute, self.name = compute, compute.__name__

    def __get__(self, instance, _owner):
        if instance is None:
            return self
        cdef dict known = instance.__dict__
        if self.name not in known:  # it may be there if a subclass's property asks
            known[self.name] = self.compute(instance)
        return known[self.name]
