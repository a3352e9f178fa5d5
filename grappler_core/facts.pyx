"""What is known of a tensor before the graph runs. A size or a value is a number, a Symbol, or None if unknown."""

cimport cython


cdef class Symbol:
    """The unknown size of one dimension, so never negative. The same Symbol is the same size."""


@cython.final
@cython.no_gc
cdef class Fact:
    """Holds for every run in which the tensor is computed without an error.

    `shape` is None if even the rank is unknown. `elements` are the values of a small int32, int64 or bool tensor of
    fully known shape, in row-major order; true is 1. For a handle, `content` is the shape of the variable, or of each
    item of the list or array, behind it.
    """

    def __init__(self, tuple shape=None, tuple elements=None, tuple content=None):
        self.shape, self.elements, self.content = shape, elements, content
        for element in elements or ():
            if element is True or element is False:  # it equals 1 or 0, and would turn up in shapes in their place
                self.elements = tuple([int(value) if isinstance(value, bool) else value for value in elements])
                break

    def __eq__(self, other):
        if not isinstance(other, Fact):
            return NotImplemented
        cdef Fact fact = other
        return self.shape == fact.shape and self.elements == fact.elements and self.content == fact.content

    def __hash__(self):
        if not self.hash:
            self.hash = hash((self.shape, self.elements, self.content))
        return self.hash

    def __iter__(self):
        return iter((self.shape, self.elements, self.content))

    def __repr__(self):
        return f"Fact({self.shape}, {self.elements}, {self.content})"

    @property
    def is_fully_known(self):
        """Whether each element is a number."""
        return self.has_known_value()

    cdef bint has_known_value(self) noexcept:
        if self.elements is None:
            return False
        for element in self.elements:
            if not isinstance(element, int):
                return False
        return True

    cdef bint has_anonymous_size(self) noexcept:
        for size in self.shape or ():
            if size is None:
                return True
        return False

    cdef Fact with_symbols(self):
        if not self.has_anonymous_size():
            return self
        return Fact(tuple([Symbol() if size is None else size for size in self.shape]), self.elements, self.content)


cdef tuple _agreed(tuple first, tuple second):
    # The entries that both share, None for the others; None if they differ in length.
    if first is None or second is None or len(first) != len(second):
        return None
    return first if first == second else tuple([a if a == b else None for a, b in zip(first, second)])


cdef Fact join_facts(list facts):
    if not facts:
        return Fact()
    cdef Fact fact = facts[0]
    shape, elements, content = fact.shape, fact.elements, fact.content
    for fact in facts:
        shape, content = _agreed(shape, fact.shape), _agreed(content, fact.content)
    for fact in facts:
        elements = _agreed(elements, fact.elements) if fact.shape == shape else None
    return Fact(shape, None if elements is None or elements.count(None) == len(elements) else elements, content)


def join(facts):
    """What holds whichever of these does."""
    return join_facts(list(facts))


cdef tuple _without_others(tuple row, set symbols):
    return row and tuple([None if isinstance(size, Symbol) and size not in symbols else size for size in row])


def within(facts, others):
    """The facts without the symbols that none of the others has."""
    cdef Fact fact
    cdef set symbols = {size for other in others for row in other for size in row or () if isinstance(size, Symbol)}
    return [Fact(*[_without_others(row, symbols) for row in fact]) for fact in facts]
