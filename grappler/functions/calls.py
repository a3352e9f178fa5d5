"""The nodes that run functions: which functions, and where their arguments start."""

from collections.abc import Iterable, Iterator, Sequence

from grappler.graph.attributes import attr_value
from grappler.graph.catalog import Catalog
from grappler.graph.kinds import Kind
from grappler.ops.traits import CASES, IFS, PARTITIONED_CALLS, WHILES
from grappler.schema.messages import Message
from grappler_core.attrs import FunctionRef
from grappler_core.flags import DIRECT_CALL, NAMES_FUNCTION

USES_FUNCTION = DIRECT_CALL | NAMES_FUNCTION

_FUNCTION_ATTRS = {
    **dict.fromkeys(PARTITIONED_CALLS, ("f",)),
    **dict.fromkeys(IFS, ("then_branch", "else_branch")),
    **dict.fromkeys(WHILES, ("cond", "body")),
}


def is_direct_call(kind: Kind) -> bool:
    return kind.signature is not None and bool(kind.signature.flags & DIRECT_CALL)


def is_call(kind: Kind) -> bool:
    return kind.op in PARTITIONED_CALLS or is_direct_call(kind)


def first_argument(kind: Kind) -> int:
    """The input slot of the functions' first argument: a predicate or branch index may precede it."""
    return int(kind.op in IFS or kind.op in CASES)


def functions_run(kind: Kind, catalog: Catalog) -> tuple[FunctionRef, ...]:
    """Those of a well-formed call, If, Case or While (cond first); none for any other node."""
    if kind.n_inputs is None:
        return ()
    if is_direct_call(kind):
        if not kind.signature or not kind.signature.attr_types:
            return (FunctionRef(kind.op, b""),)
        attrs = attr_value("func", FunctionRef("", b"")).func
        attrs.attr.MergeFrom(catalog.attr_protos(kind))
        return (FunctionRef(kind.op, attrs.SerializeToString(deterministic=True)),)
    if kind.op in CASES:
        return tuple(kind.attrs["branches"])
    return tuple([kind.attrs[name] for name in _FUNCTION_ATTRS.get(kind.op, ())])


def fits(kind: Kind, types: list[tuple[tuple[int, ...], tuple[int, ...]]]) -> bool:
    """Whether functions with these argument and result types are what the node takes and gives."""
    inputs = kind.input_types[first_argument(kind) :]
    if kind.op in WHILES and types:
        return types[0][0] == inputs and len(types[0][1]) == 1 and types[1] == (inputs, inputs)
    return all(pair == (inputs, kind.output_types) for pair in types)


def functions_named(kind: Kind, catalog: Catalog) -> list[str]:
    """Every function that the op or an attribute names, however deeply."""
    if kind.op in _FUNCTION_ATTRS and kind.n_inputs is not None:  # the usual case, which needs no parsing
        references = [kind.attrs[name] for name in sorted(_FUNCTION_ATTRS[kind.op])]
        n_named = sum([isinstance(value, FunctionRef) for value in kind.attrs.values()])
        if n_named == len(references) and not any([reference.attrs for reference in references]):
            return [reference.name for reference in references]
    return [*([kind.op] if is_direct_call(kind) else []), *functions_in_attrs(catalog.attr_protos(kind))]


def functions_in_attrs(attrs: Message) -> Iterator[str]:
    for name in sorted(attrs):
        for function in [attrs[name].func] if attrs[name].HasField("func") else attrs[name].list.func:
            yield function.name
            yield from functions_in_attrs(function.attr)


def with_functions(
    kind: Kind, catalog: Catalog, names: Sequence[str], inputs: dict[int, int], outputs: dict[int, int]
) -> Kind:
    """`kind` running other functions, in the order of `functions_run`, with another signature.

    `inputs` and `outputs` map the arguments and results that remain to their types.
    """
    attrs = dict(catalog.attr_protos(kind))
    if is_direct_call(kind):
        return catalog.kind_of_protos(names[0], {name: value for name, value in attrs.items() if name.startswith("_")})

    functions = [FunctionRef(name, b"") for name in names]
    if kind.op in CASES:
        attrs["branches"] = attr_value("list(func)", functions)
    else:
        attrs |= {name: attr_value("func", f) for name, f in zip(_FUNCTION_ATTRS[kind.op], functions, strict=True)}
    types = {"T": inputs} if kind.op in WHILES else {"Tin": inputs, "Tout": outputs}
    attrs |= {name: attr_value("list(type)", by_index.values()) for name, by_index in types.items()}

    if shapes := kind.attrs.get("output_shapes"):
        old_types = kind.output_types
        kept = [shapes[port] if port < len(shapes) and outputs[port] == old_types[port] else None for port in outputs]
        attrs["output_shapes"] = attr_value("list(shape)", kept)
    if "_read_only_resource_inputs" in attrs:
        offset, old_types = first_argument(kind), kind.input_types
        unchanged = {index for index, dtype in enumerate(old_types[offset:]) if inputs.get(index) == dtype}
        slots = {old + offset: new + offset for new, old in enumerate(inputs) if old in unchanged}
        attrs["_read_only_resource_inputs"] = attr_value(
            "list(int)", _renumbered(attrs["_read_only_resource_inputs"].list.i, slots)
        )
    if "_num_original_outputs" in attrs:
        n_original = attrs["_num_original_outputs"].i
        attrs["_num_original_outputs"] = attr_value("int", sum(port < n_original for port in outputs))
    attrs.pop("_gradient_op_type", None)  # that of the old functions
    return catalog.kind_of_protos(kind.op, attrs)


def _renumbered(slots: Iterable[int], new_slots: dict[int, int]) -> list[int]:
    return [new_slots[slot] for slot in slots if slot in new_slots]
