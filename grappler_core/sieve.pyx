"""Tells which patterns a node may match, at one table look-up a node however many patterns there are.

An outline is a pattern with nothing but its ops: (ops, outline of the first input, that of the second, whether the
two may swap), or None for anything. The state of a node is the set of outlines and parts of outlines that it fits.
That follows from its op and the states of its inputs, so each such step is worked out once, for all models.
"""

from cython.operator cimport dereference
from libc.stdint cimport int32_t, int64_t

from grappler_core.types cimport NONE


cdef class Sieve:
    def __init__(self, list items not None, list outlines not None):
        """Each item has an outline."""
        self.items = items
        self.indices, self.row_numbers, self.states, self.members, self.candidates = {}, {}, {}, [], []
        if len(items) != len(outlines) or None in outlines:
            raise ValueError("each item has an outline")
        for outline in outlines:
            self.roots.push_back(self._index_of(outline))
        self._intern(bytes(self.parts.size()))

    cdef int32_t _index_of(self, tuple outline) except -2:
        # Recurses no deeper than a pattern.
        cdef Part part
        if outline is None:
            return NONE
        if (index := self.indices.get(outline)) is None:
            ops, first, second, part.commutes = outline
            part.first, part.second = self._index_of(first), self._index_of(second)
            index = self.indices[outline] = part.index = self.parts.size()
            self.parts.push_back(part)
            for name in ops:
                row = self.row_numbers.setdefault(name, self.rows.size())
                self.rows.resize(len(self.row_numbers))
                self.rows[row].parts.push_back(part)
        return index

    cdef int32_t _intern(self, bytes members) except -1:
        cdef const char* fits = members
        cdef size_t item
        candidates = [self.items[item] for item in range(self.roots.size()) if fits[self.roots[item]]]
        if members not in self.states:  # nothing here lets go of the GIL, so threads may share a sieve
            self.states[members] = len(self.members)
            self.members.append(members)
            self.candidates.append(candidates)
        return self.states[members]

    cdef int32_t state_of(self, int32_t row, int32_t first, int32_t second) except -1:
        # Of a node of the op in this row, whose first two inputs are in these states.
        cdef int64_t key = <int64_t> first << 32 | second
        cdef int32_t state
        found = self.rows[row].states.find(key)
        if found != self.rows[row].states.end():
            return dereference(found).second
        state = self._new_transition(row, first, second)
        self.rows[row].states[key] = state
        return state

    cdef int32_t _new_transition(self, int32_t row, int32_t first, int32_t second) except -1:
        cdef const char* left = <bytes> self.members[first]
        cdef const char* right = <bytes> self.members[second]
        cdef bytearray members = bytearray(self.parts.size())
        cdef Part part
        for part in self.rows[row].parts:
            if _fits(part, left, right) or (part.commutes and _fits(part, right, left)):
                members[part.index] = 1
        return self._intern(bytes(members))


cdef inline bint _fits(Part part, const char* first, const char* second) noexcept:
    return (part.first == NONE or first[part.first]) and (part.second == NONE or second[part.second])
