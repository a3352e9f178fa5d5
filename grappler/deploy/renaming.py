"""--rename: new names for inputs and outputs, as nodes and as the keys of signatures."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import NamedTuple

from grappler.deploy.naming import node_name_for
from grappler.errors import InputError
from grappler.graph.attributes import encode_colocation
from grappler.graph.core import Edit
from grappler.graph.names import find_tensor, node_name, suggest, tensor_name
from grappler.ops.traits import INPUTS
from grappler.program import signatures
from grappler.program.program import Program
from grappler.program.renaming import rename_nodes
from grappler.schema.messages import Message
from grappler_core.flags import COLOCATED, FETCHABLE

_SIDES = ("inputs", "outputs")


class Key(NamedTuple):
    signature: str
    side: str
    label: str


def _entries(meta_graph: Message) -> Iterator[tuple[Key, str]]:
    for signature in signatures.serving_keys(meta_graph):
        for side in _SIDES:
            tensors = signatures.tensors_of(getattr(meta_graph.signature_def[signature], side))
            yield from ((Key(signature, side, label), tensor_name(name)) for label, name in tensors.items())


def keys_named(meta_graph: Message, old: str) -> list[Key]:
    """Those that OLD stands for: as a key of any signature, as SIGNATURE/KEY, or else as their tensor."""
    entries = dict(_entries(meta_graph))
    keys = [key for key in entries if old in (key.label, f"{key.signature}/{key.label}")]
    if len({key.side for key in keys}) > 1:
        raise InputError(f"--rename: {old!r} is the key of an input and of an output; name its tensor instead")
    return keys or [key for key, tensor in entries.items() if tensor == tensor_name(old)]


def rename_ends(program: Program, names: Mapping[str, str]) -> None:
    """All at once, so that two may swap their names."""
    for new in names.values():
        if not isinstance(new, str) or node_name_for(new) != new:
            raise InputError(f"--rename: {new!r} is no name that TensorFlow takes for a node")
    entries = dict(_entries(program.meta_graph))
    # Freezing names nodes after their keys, and the caller may know them by the names that they had.
    keys = {
        old: keys_named(program.meta_graph, old)
        or [key for key in keys_named(program.source.header, old) if key in entries]
        for old in names
    }
    tensors = {old: entries[keys[old][0]] if keys[old] else _find_end(program, old) for old in names}
    by_tensor: dict[str, str] = {}
    for old, tensor in tensors.items():
        if by_tensor.setdefault(tensor, names[old]) != names[old]:
            raise InputError(f"--rename gives {tensor!r} two names, {by_tensor[tensor]!r} and {names[old]!r}")
    program.first_roles, program.new_names = program.first_roles or deepcopy(program.roles), dict(names)
    _rename_tensors(program, by_tensor)
    _rename_keys(program.meta_graph, {key: names[old] for old in names for key in keys[old]})


def _find_end(program: Program, old: str) -> str:
    """Where no output is known, any node may be one."""
    graph, ends = program.module.top.graph, program.inputs | program.outputs
    known = [*ends, *map(node_name, ends.values()), *map(graph.name, graph.with_ops(INPUTS))]
    if old in ends:
        return ends[old]
    for side in _SIDES:  # one file has no signatures, yet the caller may know an end by its key
        tensor = signatures.tensors_by_key(program.source.header, side).get(old)
        if tensor is not None and node_name(tensor) in known:
            return tensor_name(tensor)
    if program.outputs and node_name(old) not in known:
        hint = suggest(old, known) or f"; they are {', '.join(map(repr, list(dict.fromkeys(known))[:10]))}"
        raise InputError(f"--rename takes an input or an output, and {old!r} is neither{hint}")
    find_tensor(graph, old, "node to rename")
    return tensor_name(old)


def _rename_tensors(program: Program, names: dict[str, str]) -> None:
    graph = program.module.top.graph.marked(everywhere=FETCHABLE)
    edit, nodes, stand_ins = Edit(graph), {}, {}
    for tensor, new in names.items():
        node, port = find_tensor(graph, tensor, "tensor to rename")
        # The name of a node with several outputs is theirs too, and a variable is restored under its name.
        if len(graph.kind(node).output_types) > 1 or port or "shared_name" in graph.attrs(node):
            if tensor in program.inputs.values() or not edit.dtype((node, port)):
                raise InputError(f"--rename: {tensor!r} has no node of its own; --cut-at gives it one")
            node = edit.create("renamed", edit.catalog.kind("Identity", T=edit.dtype((node, port))), [(node, port)])
            edit.set_roles(node, FETCHABLE)
            stand_ins[tensor] = new
        else:
            nodes[graph.name(node)] = new
        edit.rename(node, new)
    for position, new in enumerate(given := list(names.values())):
        if new in given[:position] or (graph.find(new) is not None and new not in nodes):
            raise InputError(f"--rename: the name {new!r} is taken")
    for node in graph.having(COLOCATED):
        if nodes.keys() & (targets := graph.colocation(node)):
            edit.place(node, colocation=encode_colocation([nodes.get(name, name) for name in targets]))
    outputs = {key: stand_ins[tensor] for key, tensor in _entries(program.meta_graph) if tensor in stand_ins}
    fetches = [stand_ins.get(tensor_name(name)) for name in program.roles.fetch]
    rename_nodes(program, program.module.top, nodes)
    program.module.top.graph = edit.commit()
    program.roles.fetch = [new or name for new, name in zip(fetches, program.roles.fetch, strict=True)]
    for key, new in outputs.items():
        infos = getattr(program.meta_graph.signature_def[key.signature], key.side)
        signatures.set_tensors(infos, signatures.tensors_of(infos) | {key.label: f"{new}:0"})


def _rename_keys(meta_graph: Message, names: dict[Key, str]) -> None:
    """The parts of a sparse or composite tensor have no keys of their own."""
    for signature, side in dict.fromkeys(key[:2] for key in names):
        infos = getattr(meta_graph.signature_def[signature], side)
        entries = [(names.get(Key(signature, side, key), key), info.SerializeToString()) for key, info in infos.items()]
        infos.clear()
        for key, info in sorted(entries):
            if key in infos:
                raise InputError(f"--rename would give the signature {signature!r} two {side} named {key!r}")
            infos[key].MergeFromString(info)
