"""Protobuf's text format to its wire format, as far as programs write it.

It gives up on all else, right or wrong: unknown fields, expanded Anys, octal numbers, Unicode escapes and so on.
"""

cimport cython
from libc.stdint cimport INT32_MAX, INT64_MAX, UINT32_MAX, UINT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr
from libcpp.string cimport string
from libcpp.vector cimport vector

from grappler_core.table cimport Arena, Table, find
from grappler_core.types cimport NONE, Span, borrow, equal
from grappler_core.wire cimport BYTES, FIXED32, FIXED64, MAX_NESTING, VARINT, take

cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, void* overflow_error) except? -1.0  # in any locale

# FieldDescriptorProto.Type, without those that TensorFlow's messages do not use.
cdef enum:
    DOUBLE = 1
    FLOAT = 2
    INT64 = 3
    UINT64 = 4
    INT32 = 5
    FIXED_UINT64 = 6
    BOOL = 8
    STRING = 9
    MESSAGE = 11
    RAW_STRING = 12
    UINT32 = 13
    ENUM = 14

cdef enum:
    END = -1  # of the text, in the place of a character
    LENGTH_BYTES = 5  # a length is known only afterwards, and so is padded to the most that a parser takes

# A field of a message, or a value of an enum.
cdef struct Member:
    int64_t number
    int type
    bint is_repeated
    int scope  # that of its own message or enum

cdef union _Bits:
    double wide
    float narrow
    uint64_t of_wide
    uint32_t of_narrow


class Unusual(Exception):
    pass


@cython.final
cdef class Grammar:
    """`members` are (scope, name, number, type, is_repeated, its type's scope). Scope 0 is the outermost message."""

    cdef Table names
    cdef vector[Member] members

    def __init__(self, members):
        self.names = Table(Arena())
        for scope, name, number, field_type, is_repeated, inner in members:
            if <size_t> self.names.intern(borrow(name.encode()), scope) == self.members.size():
                self.members.push_back(Member(number, field_type, is_repeated, inner))

    def to_wire(self, bytes text not None):
        """The serialized message; None if the text is unusual. Strings are not checked for being UTF-8."""
        cdef _Transcoder transcoder = _Transcoder()
        transcoder.grammar, transcoder.rest = self, borrow(text)
        try:
            transcoder.fields(0, END, 0)
        except Unusual:
            return None
        return <bytes> transcoder.out


cdef inline int _require(bint condition) except -1:
    if not condition:
        raise Unusual
    return 0


cdef inline bint _is_digit(int letter) noexcept:
    return c"0" <= letter <= c"9"


cdef inline bint _is_in_word(int letter) noexcept:
    return c"a" <= letter | 32 <= c"z" or _is_digit(letter) or letter in b"_.+-"


cdef Span _without_minus(Span number) except *:
    if number.data[0] == c"-":
        take(&number, 1)
    _require(number.size and not (number.size > 1 and number.data[0] == c"0" and _is_digit(number.data[1])))
    return number


@cython.final
cdef class _Transcoder:
    cdef Grammar grammar
    cdef Span rest
    cdef string out

    # Tokens.

    cdef inline int _peek(self) noexcept:
        # The first character of the next token.
        cdef const uint8_t* line_end
        while self.rest.size:
            if self.rest.data[0] == c"#":
                line_end = <const uint8_t*> memchr(self.rest.data, c"\n", self.rest.size)
                take(&self.rest, line_end - self.rest.data if line_end else self.rest.size)
            elif self.rest.data[0] in b" \n\t":
                take(&self.rest, 1)
            else:
                return self.rest.data[0]
        return END

    cdef inline bint _skip(self, int letter) noexcept:
        if self._peek() != letter:
            return False
        take(&self.rest, letter != END)
        return True

    cdef Span _word(self) except *:
        cdef Py_ssize_t size = 0
        self._peek()
        while size < self.rest.size and _is_in_word(self.rest.data[size]):
            size += 1
        _require(size > 0)
        return take(&self.rest, size)

    cdef Member* _member(self, int scope) except NULL:
        cdef int index = find(self.grammar.names, self._word(), scope)
        _require(index != NONE)
        return &self.grammar.members[index]

    # Messages. They recurse, no deeper than protobuf does.

    cdef int fields(self, int scope, int closing, int depth) except -1:
        cdef Member* field
        _require(depth < MAX_NESTING)
        while not self._skip(closing):
            field = self._member(scope)
            _require(self._skip(c":") or field.type == MESSAGE)
            if not (field.is_repeated and self._skip(c"[")):
                self._value(field, depth)
            elif not self._skip(c"]"):
                self._value(field, depth)
                while not self._skip(c"]"):
                    _require(self._skip(c","))
                    self._value(field, depth)
            if not self._skip(c","):
                self._skip(c";")
        return 0

    cdef int _value(self, Member* field, int depth) except -1:
        if field.type in (MESSAGE, STRING, RAW_STRING):
            return self._delimited(field, depth)
        if field.type in (FLOAT, DOUBLE):
            return self._real(field)
        cdef uint64_t bits = self._integer(field)
        if field.type == FIXED_UINT64:
            return self._put_fixed(field, bits, 8)
        self._put_varint(field.number << 3 | VARINT)
        return self._put_varint(bits)

    cdef int _delimited(self, Member* field, int depth) except -1:
        cdef size_t start, size, index
        self._put_varint(field.number << 3 | BYTES)
        start = self.out.size()
        self.out.resize(start + LENGTH_BYTES)
        if field.type != MESSAGE:
            self._strings()
        elif self._skip(c"{"):
            self.fields(field.scope, c"}", depth + 1)
        else:
            _require(self._skip(c"<"))
            self.fields(field.scope, c">", depth + 1)
        size = self.out.size() - start - LENGTH_BYTES
        for index in range(LENGTH_BYTES):
            self.out[start + index] = <char> (size >> 7 * index & 0x7F | (index < LENGTH_BYTES - 1) << 7)
        return 0

    # Numbers.

    cdef uint64_t _integer(self, Member* field) except? 1:
        if field.type == ENUM and not _is_digit(self._peek()):
            return self._member(field.scope).number
        cdef Span word = self._word()
        if field.type == BOOL:
            _require(equal(word, borrow(b"true")) or equal(word, borrow(b"false")))
            return word.data[0] == c"t"
        cdef Span digits = _without_minus(word)
        cdef bint is_negative = digits.size < word.size
        cdef uint64_t value = 0, largest, digit
        if field.type in (INT32, ENUM, INT64):
            largest = <uint64_t> (INT64_MAX if field.type == INT64 else INT32_MAX) + is_negative
        else:
            _require(field.type in (UINT32, UINT64, FIXED_UINT64) and not is_negative)
            largest = UINT32_MAX if field.type == UINT32 else UINT64_MAX
        while digits.size:
            digit = take(&digits, 1).data[0] - c"0"
            _require(digit < 10 and value <= (largest - digit) // 10)
            value = value * 10 + digit
        return 0 - value if is_negative else value

    cdef int _real(self, Member* field) except -1:
        cdef Span word = self._word()
        cdef char* end = NULL
        cdef _Bits bits
        _without_minus(word)
        try:  # it stops at the end of the word, if only for the zero that ends every bytes object
            bits.wide = PyOS_string_to_double(<const char*> word.data, &end, NULL)
        except ValueError:
            raise Unusual from None
        _require(end == <char*> word.data + word.size)
        if field.type == DOUBLE:
            return self._put_fixed(field, bits.of_wide, 8)
        cdef float narrow = <float> bits.wide
        bits.narrow = narrow
        return self._put_fixed(field, bits.of_narrow, 4)

    cdef inline int _put_varint(self, uint64_t value) except -1:
        while value >= 0x80:
            self.out.push_back(<char> (value | 0x80))
            value >>= 7
        self.out.push_back(<char> value)
        return 0

    cdef int _put_fixed(self, Member* field, uint64_t bits, int n_bytes) except -1:
        cdef int index
        self._put_varint(field.number << 3 | (FIXED32 if n_bytes == 4 else FIXED64))
        for index in range(n_bytes):
            self.out.push_back(<char> (bits >> 8 * index))
        return 0

    # Strings.

    cdef int _strings(self) except -1:
        # Adjacent ones are joined.
        cdef int letter, quote = self._peek()
        _require(quote in b"\"'")
        while quote in b"\"'":
            take(&self.rest, 1)
            letter = self._letter()
            while letter != quote:
                self.out.push_back(<char> (self._escaped() if letter == c"\\" else letter))
                letter = self._letter()
            quote = self._peek()
        return 0

    cdef inline int _letter(self) except -1:
        _require(self.rest.size and self.rest.data[0] != c"\n")
        return take(&self.rest, 1).data[0]

    cdef int _escaped(self) except -1:
        cdef int letter = self._letter(), value = letter - c"0", n_digits = 1
        if letter in b"\\\"'":
            return letter
        if letter in b"nrt":
            return c"\n" if letter == c"n" else c"\r" if letter == c"r" else c"\t"
        _require(0 <= value < 8)
        while n_digits < 3 and self.rest.size and c"0" <= self.rest.data[0] < c"8":
            value = value * 8 + self._letter() - c"0"
            n_digits += 1
        _require(value < 256)
        return value
