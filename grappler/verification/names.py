"""What --rename calls each of the original's inputs and outputs."""

from collections.abc import Mapping

from grappler import protos
from grappler.deploy.renaming import Key, keys_named
from grappler.graph.names import tensor_name
from grappler.program import signatures
from grappler.schema.messages import Message


class NewNames:
    def __init__(self, original: Message, names: Mapping[str, str]) -> None:
        """`original` is a MetaGraphDef."""
        self.given = names
        self.keys: dict[Key, str] = {}
        self.tensors: dict[str, str] = {}
        self._firsts: dict[Key, str] = {}  # of the keys that one name stands for, the one whose node gets it
        for old, new in names.items():
            keys = keys_named(original, old)
            self.keys |= dict.fromkeys(keys, new)
            self._firsts |= dict.fromkeys(keys[:1], new)
            self.tensors[tensor_name(_tensors(original, keys[0])[keys[0].label] if keys else old)] = f"{new}:0"

    def tensor(self, name: str) -> str:
        return self.tensors.get(tensor_name(name), tensor_name(name))

    def of_signature(self, signature: str, side: str) -> dict[str, str]:
        return {key.label: new for key, new in self.keys.items() if key[:2] == (signature, side)}

    def under_old_keys(self, renamed: Message) -> Message:
        """The signatures of the optimized model. An entry that lacks its new key is left out."""
        meta_graph = protos.MetaGraphDef(signature_def=dict(renamed.signature_def))
        for key, new in self.keys.items():
            if key.signature in renamed.signature_def:
                theirs, ours = (getattr(each.signature_def[key.signature], key.side) for each in (renamed, meta_graph))
                ours.pop(key.label, None)
                if new in theirs:
                    ours[key.label].CopyFrom(theirs[new])
        return meta_graph

    def with_new_nodes(self, unrenamed: Message) -> Message:
        """Signatures as they would be without --rename, but for their tensors."""
        meta_graph = protos.MetaGraphDef(signature_def=dict(unrenamed.signature_def))
        firsts = {key: new for key, new in self._firsts.items() if key.signature in unrenamed.signature_def}
        tensors = {_tensors(unrenamed, key).get(key.label): f"{new}:0" for key, new in firsts.items()}
        for signature in meta_graph.signature_def.values():
            for infos in (signature.inputs, signature.outputs):
                old = signatures.tensors_of(infos)
                signatures.set_tensors(infos, {label: tensors.get(name, name) for label, name in old.items()})
        return meta_graph


def _tensors(meta_graph: Message, key: Key) -> dict[str, str]:
    return signatures.tensors_of(getattr(meta_graph.signature_def[key.signature], key.side))
