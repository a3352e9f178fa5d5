"""Memory that spans point into, and the hash table that gives each distinct span a small number."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc

from grappler_core.types cimport NONE, Span, equal, span_of

import os

cdef extern from *:
    """
    #if defined(__linux__)
    #include <sys/mman.h>
    static void grappler_advise_huge_pages(const void* start, size_t size) {
        size_t skipped = -(size_t) start % 4096;
        madvise((char*) start + skipped, size - skipped, MADV_HUGEPAGE);
    }
    #else
    static void grappler_advise_huge_pages(const void*, size_t) {}
    #endif

    static void grappler_free_a_block(size_t size) {
        void* volatile block = malloc(size);
        free(block);
    }
    """
    void grappler_free_a_block(size_t size) noexcept nogil
    void grappler_advise_huge_pages(const void* start, size_t size) noexcept nogil

cdef enum:
    BLOCK_BYTES = 1 << 15
    PREFETCH_KEYS = 24
    LARGEST_REUSED_BLOCK_BYTES = 31 << 20
    HUGE_PAGE_BYTES = 1 << 21

# Random, so that no file can be crafted to collide. Ids never depend on it.
cdef uint64_t[2] SEEDS = [int.from_bytes(os.urandom(8), "little"), int.from_bytes(os.urandom(8), "little")]


cdef int _fail_out_of_memory() except -1 with gil:
    raise MemoryError


cdef void advise_huge_pages(const void* start, size_t size) noexcept nogil:
    # Faulting in fresh memory 4 KiB at a time costs more than filling it.
    if size >= HUGE_PAGE_BYTES:
        grappler_advise_huge_pages(start, size)


cdef void keep_freed_memory() noexcept nogil:
    # glibc hands freed memory back to the system at once, and the next kernel faults it in again: a third of
    # a run's time. Once it has seen one block this large freed, it keeps up to twice that for reuse.
    grappler_free_a_block(LARGEST_REUSED_BLOCK_BYTES)


cdef void* _allocate_zeroed(size_t size) except NULL nogil:
    cdef void* memory = calloc(size, 1)
    if memory == NULL:
        _fail_out_of_memory()
    advise_huge_pages(memory, size)
    return memory


@cython.final
cdef class _Slice:
    cdef Arena arena
    cdef Span span

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, <void*> self.span.data, self.span.size, True, flags)


@cython.final
cdef class Arena:
    """Owns whatever spans point into, and frees it all at once."""

    def __cinit__(self):
        self.buffers = []

    def __dealloc__(self):
        for block in self.blocks:
            free(block)

    cdef Span hold(self, buffer) except *:
        view = memoryview(buffer)
        if not view.c_contiguous:
            raise ValueError("the buffer is not contiguous")
        self.buffers.append(view)
        return span_of(PyMemoryView_GET_BUFFER(view).buf, PyMemoryView_GET_BUFFER(view).len)

    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL nogil:
        cdef Py_ssize_t block_size
        if size >= self.room:
            block_size = size + <Py_ssize_t> BLOCK_BYTES
            self.blocks.push_back(<uint8_t*> malloc(block_size))
            if self.blocks.back() == NULL:
                _fail_out_of_memory()
            self.cursor = self.blocks.back()
            self.room = block_size
        self.cursor += size
        self.room -= size
        return self.cursor - size

    cdef object view(self, Span span):
        # A read-only memoryview that keeps the arena alive.
        cdef _Slice piece = _Slice.__new__(_Slice)
        piece.arena = self
        piece.span = span
        return memoryview(piece)


cdef class Table:
    """Numbers its keys in the order they were added. Open addressing, at most half full."""

    def __cinit__(self, Arena arena not None):
        self.arena = arena
        self.seeds = SEEDS
        self.reserve(8)

    def __dealloc__(self):
        free(self.slots)

    cdef int reserve(self, size_t n_keys) except -1 nogil:
        cdef size_t n_slots = 16, old_index, index
        cdef Slot* slots
        if self.slots != NULL and 2 * n_keys <= self.mask:
            return 0
        if n_keys >= INT32_MAX:
            return _fail_out_of_memory()
        while n_slots <= 2 * n_keys:
            n_slots *= 2
        slots = <Slot*> _allocate_zeroed(n_slots * sizeof(Slot))
        for old_index in range(self.mask + 1 if self.slots != NULL else 0):
            if self.slots[old_index].id_plus_one:
                index = self.slots[old_index].hash & (n_slots - 1)
                while slots[index].id_plus_one:
                    index = (index + 1) & (n_slots - 1)
                slots[index] = self.slots[old_index]
        free(self.slots)
        self.slots = slots
        self.mask = n_slots - 1
        self.keys.reserve(n_slots // 2)
        advise_huge_pages(self.keys.data(), self.keys.capacity() * sizeof(Key))
        return 0

    cdef int32_t insert(self, Span key, int32_t salt, uint32_t hash) except -1 nogil:
        # The key must be new, and its bytes must live as long as the arena.
        cdef size_t index
        if 2 * (self.keys.size() + 1) > self.mask:
            self.reserve(self.keys.size() + 1)
        index = hash & self.mask
        while self.slots[index].id_plus_one:
            index = (index + 1) & self.mask
        self.keys.push_back(Key(key.data, <int32_t> key.size, salt))
        self.slots[index] = Slot(hash, <int32_t> self.keys.size())
        return <int32_t> self.keys.size() - 1

    cdef int32_t index_keys(self, const uint32_t* hashes) noexcept nogil:
        # For a table whose `keys` were filled in at once. Returns the first that repeats another, or NONE.
        cdef int32_t id, other, n_keys = self.keys.size()
        cdef size_t index
        for id in range(n_keys):
            if id + PREFETCH_KEYS < n_keys:
                expect(self, hashes[id + PREFETCH_KEYS])
            index = hashes[id] & self.mask
            while self.slots[index].id_plus_one:
                other = self.slots[index].id_plus_one - 1
                if self.slots[index].hash == hashes[id] and equal(key_of(self, other), key_of(self, id)):
                    return id
                index = (index + 1) & self.mask
            self.slots[index] = Slot(hashes[id], id + 1)
        return NONE

    cdef int32_t intern(self, Span key, int32_t salt=0) except -1 nogil:
        # The key's id. A new key is copied.
        cdef uint32_t hash = hash_of(self, key, salt)
        cdef int32_t id = probe(self, key, salt, hash)
        if id != NONE:
            return id
        copy_into(self.arena, &key)
        return self.insert(key, salt, hash)
