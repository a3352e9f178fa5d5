"""What the nodes of a model share. Real graphs repeat a few attribute sets, so each is read once."""

from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcmp
from libcpp.algorithm cimport stable_sort
from libcpp.string cimport string

from grappler_core.flags cimport COLOCATED, NAMES_FUNCTION, PARAMETRIZED
from grappler_core.table cimport Arena, Table, copy_into, find, hash_of, key_of, probe
from grappler_core.types cimport NONE, Span, borrow, equal, flags_t, span_of, to_bytes, to_text
from grappler_core.wire cimport (
    BYTES,
    ENTRY_KEY,
    ENTRY_VALUE,
    NODE_ATTR,
    NODE_DEVICE,
    NODE_FULL_TYPE,
    Field,
    Schema,
    check_utf8,
    next_field,
)

cdef enum:
    # Tags in AttrValue and its ListValue.
    ATTR_LIST = 1 << 3 | BYTES
    ATTR_PLACEHOLDER = 9 << 3 | BYTES
    ATTR_FUNC = 10 << 3 | BYTES
    LIST_FUNC = 9 << 3 | BYTES

    SIDE_DATA = 0  # the mark of an attribute that says nothing of what its node computes

cdef Span CLASS_KEY = span_of(b"_class", 6)
cdef Span FALSE_VALUE = span_of(b"\x28\x00", 2)


cdef int read_attr(Span entry, Attr* attr) except -1 nogil:
    cdef Field field
    attr.key = attr.value = span_of(NULL, 0)
    attr.is_irregular = False
    while next_field(&entry, &field):
        if field.tag == ENTRY_KEY:
            attr.key = field.body
        elif field.tag == ENTRY_VALUE:
            attr.is_irregular |= attr.value.data != NULL
            attr.value = field.body
        else:
            attr.is_irregular = True
    return 0


cdef bint _key_before(const Attr& a, const Attr& b) noexcept nogil:
    cdef Py_ssize_t shared = min(a.key.size, b.key.size)
    cdef int order = memcmp(a.key.data, b.key.data, shared) if shared else 0
    return order < 0 if order else a.key.size < b.key.size


cdef int _flags_of_value(Span value) except -1 nogil:
    cdef Field field, item
    cdef int flags = 0
    while next_field(&value, &field):
        if field.tag == ATTR_PLACEHOLDER:
            flags |= PARAMETRIZED
        elif field.tag == ATTR_FUNC:
            flags |= NAMES_FUNCTION
        elif field.tag == ATTR_LIST:
            while next_field(&field.body, &item):
                if item.tag == LIST_FUNC:
                    flags |= NAMES_FUNCTION
    return flags


cdef int _note_attr_names(Catalog catalog, int32_t op_id, names) except -1:
    for name in names:  # salted, as words of this op alone
        catalog.words.intern(borrow(name.encode()), op_id + 1)
    return 0


cdef int _flags_of_foreign(Catalog catalog, int32_t op, Attr attr) except -1 with gil:
    return catalog.flags_of_foreign_attr(catalog.op_names[op], to_text(attr.key), to_bytes(attr.value))


cdef inline int _append(string& out, Span span) except -1 nogil:
    out.append(<const char*> span.data, span.size)
    return 0


cdef class Catalog:
    """Interns the ops, kinds and payloads of one model's graphs. It only ever grows.

    A subclass says what they mean, in the methods that raise NotImplementedError. `marks` maps an
    attribute's name to the flag it sets unless false; `side_data` names the attributes that no kind includes.
    """

    def __init__(self, Schema schema not None, int node_message, dict marks, side_data):
        self.arena = Arena()
        self.schema = schema
        self.node_message = node_message
        self.words = Table(self.arena)
        self.op_table = Table(self.arena)
        self.kind_table = Table(self.arena)
        self.scanned_table = Table(self.arena)
        self.composed_table = Table(self.arena)
        self.marked_keys = Table(self.arena)
        self.op_names = []
        self.kind_objects = []
        self.identities = {}
        self.words.intern(span_of(NULL, 0))
        for key, mark in {**marks, **dict.fromkeys(side_data, SIDE_DATA)}.items():
            self.marked_keys.intern(borrow(key))
            self.marks.push_back(mark)

    @classmethod
    def __class_getitem__(cls, _types):  # the stub is generic in the class of the kinds
        return cls

    def describe_op(self, op):
        """The op's flags; the name of its output if it always has just one, else ""; and its attributes' names."""
        raise NotImplementedError

    def flags_of_foreign_attr(self, op, name, value):
        """For an attribute that is not among the op's and has no leading "_". `value` is a serialized AttrValue."""
        raise NotImplementedError

    def make_kind(self, kind_id, op):
        """The object that stands for this kind in Python; see `Kind` in catalog.pyi. Its `id` is `kind_id`."""
        raise NotImplementedError

    def kind(self, op, **attrs):
        """That of a standard op with these attributes."""
        raise NotImplementedError

    def constant(self, array):
        """That of a Const with this value."""
        raise NotImplementedError

    cdef int32_t intern_op(self, Span name) except -1 nogil:
        cdef int32_t op = find(self.op_table, name)
        if op != NONE:
            return op
        check_utf8(name)
        self._describe_new_op(name)
        return self.op_table.intern(name)

    cdef int _describe_new_op(self, Span name) except -1 with gil:
        op = to_text(name)
        flags, sole_output, attr_names = self.describe_op(op)
        _note_attr_names(self, self.ops.size(), attr_names)
        self.ops.push_back(Op(flags, self.words.intern(borrow(sole_output.encode()))))
        self.op_names.append(op)
        return 0

    cdef int32_t intern_scanned(self, int32_t op, Span fields, bint trusted) except -1 nogil:
        # `fields` are those of a NodeDef but its name, op and inputs. Trusted ones were validated.
        cdef bint shared = fields.size <= MAX_SHARED_BYTES
        cdef uint32_t hash = hash_of(self.scanned_table, fields, op) if shared else 0
        cdef int32_t known = probe(self.scanned_table, fields, op, hash) if shared else NONE
        if known != NONE:
            return self.payload_by_scanned[known]
        if not trusted:
            self.schema.check(fields, self.node_message, 1)
        cdef int32_t payload = self._add_scanned(op, fields)
        if shared:
            self.scanned_table.insert(fields, op, hash)
            self.payload_by_scanned.push_back(payload)
        return payload

    cdef int32_t _add_scanned(self, int32_t op, Span fields) except -1 nogil:
        cdef Payload payload = Payload(NONE, EMPTY, EMPTY, EMPTY, 0, fields)
        cdef Field field
        cdef Attr attr
        cdef flags_t flags = 0
        cdef size_t index, n_kept = 0
        cdef int32_t marked
        self.attrs.clear()
        self.scratch.clear()
        while next_field(&fields, &field):
            if field.tag == NODE_ATTR:
                read_attr(field.body, &attr)
                attr.whole = field.whole
                self.attrs.push_back(attr)
            elif field.tag == NODE_DEVICE:
                payload.device = self.words.intern(field.body)
            elif field.tag != NODE_FULL_TYPE:
                _append(self.scratch, field.whole)
        if self.scratch.size():
            payload.notes = self.words.intern(span_of(self.scratch.data(), self.scratch.size()))

        stable_sort(self.attrs.begin(), self.attrs.end(), _key_before)
        for index in range(self.attrs.size()):
            attr = self.attrs[index]
            if index + 1 < self.attrs.size() and equal(attr.key, self.attrs[index + 1].key):
                continue  # the last of equal keys wins
            if equal(attr.key, CLASS_KEY):
                payload.colocation = self.words.intern(attr.value)
                payload.flags = COLOCATED
                continue
            marked = find(self.marked_keys, attr.key)
            if marked != NONE and self.marks[marked] == SIDE_DATA:
                continue
            if marked != NONE and not equal(attr.value, FALSE_VALUE):
                flags |= self.marks[marked]
            flags |= _flags_of_value(attr.value)
            if attr.key.size and attr.key.data[0] != ord("_") and find(self.words, attr.key, op + 1) == NONE:
                flags |= _flags_of_foreign(self, op, attr)
            self.attrs[n_kept] = attr
            n_kept += 1
        self.attrs.resize(n_kept)
        payload.kind = self._intern_attrs(op, flags)
        self.payloads.push_back(payload)
        return <int32_t> self.payloads.size() - 1

    cdef int32_t _intern_attrs(self, int32_t op, flags_t flags) except -1 nogil:
        # The kind of self.attrs. Its first large entry stays where it is.
        cdef Span bulk = span_of(NULL, 0)
        self.scratch.clear()
        for attr in self.attrs:
            if attr.whole.size > MAX_SHARED_BYTES and bulk.size == 0:
                bulk = attr.whole
            else:
                _append(self.scratch, attr.whole)
        return self._intern_kind(op, flags, span_of(self.scratch.data(), self.scratch.size()), bulk)

    cdef int32_t _intern_kind(self, int32_t op, flags_t flags, Span head, Span bulk) except -1 nogil:
        cdef size_t key
        if bulk.size:
            copy_into(self.arena, &head)
        else:
            key = self.kind_table.intern(head, op)
            if key < self.kind_by_key.size():
                return self.kind_by_key[key]
            self.kind_by_key.push_back(self.kinds.size())
            head = key_of(self.kind_table, key)
        self.kinds.push_back(Kind(op, flags | self.ops[op].flags, head, bulk))
        return <int32_t> self.kinds.size() - 1

    cdef int32_t compose(self, int32_t kind, int32_t device, int32_t colocation, int32_t notes) except -1 nogil:
        # A payload without side data, which would go stale.
        cdef int32_t[3] words = [device, colocation, notes]
        cdef size_t key = self.composed_table.intern(span_of(words, sizeof(words)), kind)
        cdef flags_t flags = COLOCATED if colocation != EMPTY else 0
        if key == self.payload_by_composed.size():
            self.payload_by_composed.push_back(self.payloads.size())
            self.payloads.push_back(Payload(kind, device, colocation, notes, flags, span_of(NULL, 0)))
        return self.payload_by_composed[key]

    cdef int32_t with_kind(self, int32_t payload, int32_t kind) except -1 nogil:
        cdef Payload old = self.payloads[payload]
        return self.compose(kind, old.device, old.colocation, old.notes)

    cdef int32_t checked_kind(self, kind) except -1:
        cdef size_t kind_id = kind.id
        if kind_id >= self.kinds.size():
            raise IndexError(f"no kind {kind_id}")
        return kind_id

    cdef object kind_object(self, int32_t kind):
        while len(self.kind_objects) <= kind:
            self.kind_objects.append(None)
        if self.kind_objects[kind] is None:
            self.kind_objects[kind] = self.make_kind(kind, self.op_names[self.kinds[kind].op])
        return self.kind_objects[kind]

    cdef object identity(self, dtype):
        if dtype not in self.identities:
            self.identities[dtype] = self.kind("Identity", T=dtype)
        return self.identities[dtype]

    cdef str op_name(self, int32_t payload):
        return self.op_names[op_of(self, payload)]

    def describe_again(self, str op):
        """The op was unknown, and `describe_op` and `make_kind` know it now. Its nodes keep their cautious flags."""
        cdef int32_t op_id = self.intern_op(borrow(op.encode()))
        cdef Py_ssize_t kind
        _, sole_output, attr_names = self.describe_op(op)
        self.ops[op_id].sole_output = self.words.intern(borrow(sole_output.encode()))
        _note_attr_names(self, op_id, attr_names)
        for kind in range(len(self.kind_objects)):
            if self.kinds[kind].op == op_id:
                self.kind_objects[kind] = None

    def intern_kind(self, str op, bytes attrs):
        """The kind of `op` with these NodeDef.attr entries."""
        cdef int32_t op_id = self.intern_op(borrow(op.encode()))
        cdef int32_t payload = self.intern_scanned(op_id, self.arena.hold(attrs), True)
        return self.kind_object(self.payloads[payload].kind)

    def add_bulk_kind(self, str op, bytes head, bulk, make):
        """A kind whose last entry starts in `head` and ends with the buffer `bulk`, which is not copied.

        Such attributes cannot be decoded, so `make(kind_id)` gives the kind's object.
        """
        cdef int32_t op_id = self.intern_op(borrow(op.encode()))
        cdef int32_t kind = self._intern_kind(op_id, 0, borrow(head), self.arena.hold(bulk))
        self.kind_objects += [None] * (kind + 1 - len(self.kind_objects))
        self.kind_objects[kind] = make(kind)
        return self.kind_objects[kind]

    def encoded_attrs(self, kind):
        """The kind's attributes, as a serialized NodeDef."""
        cdef Kind entry = self.kinds[self.checked_kind(kind)]
        return to_bytes(entry.head) + to_bytes(entry.bulk)

    def encoded_size(self, kind):
        cdef Kind entry = self.kinds[self.checked_kind(kind)]
        return entry.head.size + entry.bulk.size

    def flags_of(self, kind):
        return self.kinds[self.checked_kind(kind)].flags

    def set_flags(self, kind, flags_t flags):
        """For the nodes made from now on, and for those of a graph once it is `marked`."""
        self.kinds[self.checked_kind(kind)].flags = flags
