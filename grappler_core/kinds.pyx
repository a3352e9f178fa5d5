"""What follows from a kind's attributes and its op's signature: its inputs, its outputs and their types."""

cdef enum:
    MAX_LIST_ARGUMENT_TENSORS = 1 << 24
    INVALID = 0  # the type


cpdef tuple dtypes_of(argument, attrs):
    """One for each tensor of an Argument. KeyError, TypeError or ValueError if the attributes do not tell."""
    _, dtype, type_attr, number_attr, type_list_attr = <tuple> argument
    if type_list_attr:
        return tuple(attrs[type_list_attr])
    one = (attrs[type_attr] if type_attr else dtype,)
    if not number_attr:
        return one
    if not 0 <= (n_tensors := attrs[number_attr]) <= MAX_LIST_ARGUMENT_TENSORS:
        raise ValueError(f"{number_attr} is {n_tensors}")
    return one * n_tensors


cdef tuple _expand(tuple arguments, dict attrs):
    cdef tuple types = ()
    try:
        for argument in arguments:
            types += dtypes_of(argument, attrs)
    except (KeyError, TypeError, ValueError):
        return ()
    return types


cdef class Kind:
    """`n_inputs` is None unless the op is known, each of its attributes is there, of the right type, and no other
    attribute may change its meaning.

    Only then can `attrs` and the types be trusted, and no rewrite touches any other node.
    """

    cdef readonly int id
    cdef readonly str op
    cdef readonly object signature
    cdef readonly dict attrs
    cdef readonly object n_inputs
    cdef tuple _input_types
    cdef tuple _output_types

    def __init__(self, int kind_id, str op not None, signature, dict attrs, bint is_newer=False):
        self.id, self.op, self.signature, self.attrs = kind_id, op, signature, attrs or {}
        if signature is None or attrs is None or is_newer:
            return
        for name in <dict?> signature.attr_fields:
            if name not in attrs:
                return
        self.n_inputs = signature.fixed_n_inputs
        if self.n_inputs is None:
            self.n_inputs = len(self.inputs())

    @classmethod
    def __class_getitem__(cls, _types):  # the stub is generic in the class of the signature
        return cls

    cdef tuple inputs(self):
        if self._input_types is None:
            self._input_types = () if self.signature is None else _expand(self.signature.inputs, self.attrs)
        return self._input_types

    cdef tuple outputs(self):
        if self._output_types is None:
            self._output_types = () if self.signature is None else _expand(self.signature.outputs, self.attrs)
        return self._output_types

    @property
    def input_types(self):
        return self.inputs()

    @property
    def output_types(self):
        """Empty if they are unknown."""
        return self.outputs()

    def output_type(self, port):
        cdef tuple types = self.outputs()
        return types[port] if 0 <= port < len(types) else INVALID

    def ports_of(self, str output):
        """The ports of the output argument of this name; none if they are unknown."""
        cdef Py_ssize_t start = 0, n_tensors
        for argument in () if self.signature is None else self.signature.outputs:
            name, _, _, number_attr, type_list_attr = <tuple> argument
            n_tensors = len(_expand((argument,), self.attrs)) if number_attr or type_list_attr else 1
            if name == output:
                return range(start, start + n_tensors)
            start += n_tensors
        return range(0)

    def output_suffix(self, port):
        """`:output:index`, as a function body refers to this port."""
        for argument in () if self.signature is None else self.signature.outputs:
            if port in (ports := self.ports_of(argument.name)):
                return f":{argument.name}:{port - ports.start}"
        raise IndexError(f"{self.op} has no output {port}")
