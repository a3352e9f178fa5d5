"""A new function that holds copies of some pure nodes of a graph."""

from collections.abc import Iterable, Sequence

from grappler import protos
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.attributes import attr_value
from grappler.graph.core import Edit, Tensor
from grappler.rewrite.values import PlainShape
from grappler.schema.messages import serialize
from grappler_core.attrs import FunctionRef

MAX_COPIED_BYTES = 256


class Outline:
    def __init__(
        self,
        library: Library,
        name: str,
        arguments: Sequence[int],
        results: Sequence[int],
        shapes: Sequence[PlainShape],
    ) -> None:
        """`arguments` and `results` are dtypes, and `shapes` those of the arguments, which tf2onnx needs."""
        definition = protos.FunctionDef(signature={"name": library.fresh_name(name)})
        for index, shape in enumerate(shapes):
            definition.arg_attr[index].attr["_output_shapes"].CopyFrom(attr_value("list(shape)", [shape]))
        for index, dtype in enumerate(arguments):
            definition.signature.input_arg.add(name=f"argument_{index}", type=dtype)
        for index, dtype in enumerate(results):
            definition.signature.output_arg.add(name=f"result_{index}", type=dtype)
            definition.ret[f"result_{index}"] = "argument_0"  # until `finish`
        function = library.add(Function(definition.signature.name, serialize(definition), 0))
        library.load([function])
        assert function.body is not None
        self._body = function.body
        self.edit = Edit(self._body.graph)
        self.arguments = [(node, 0) for node in self._body.arguments]

    def constant_or(self, argument: Tensor, old: Edit, passed: Tensor) -> Tensor:
        """A small constant is copied, since converters need an axis or a shape to be one where it is read."""
        node, _ = passed
        if not old.is_constant(node) or old.catalog.encoded_size(old.kind(node)) > MAX_COPIED_BYTES:
            return argument
        return self.edit.create(old.name(node), old.kind(node), []), 0

    def copy(self, old: Edit, nodes: Iterable[int], given: dict[Tensor, Tensor], wanted: list[Tensor]) -> list[Tensor]:
        """The copies of `wanted`. `given` has the argument for each tensor that the nodes read of others."""
        new, copies = self.edit, dict[int, int]()

        def copy_of(tensor: Tensor) -> Tensor:
            return given[tensor] if tensor in given else (copies[tensor[0]], tensor[1])

        for node in sorted(nodes):
            copies[node] = new.create(old.name(node), old.kind(node), list(map(copy_of, old.inputs(node))))
            for control in old.controls(node):
                if control in copies:
                    new.add_control(copies[node], copies[control])
        return list(map(copy_of, wanted))

    def finish(self, results: list[Tensor]) -> FunctionRef:
        for node, result in zip(self._body.results, results, strict=True):
            self.edit.set_input(node, 0, result)
        self._body.graph = self.edit.commit()
        return FunctionRef(self._body.name, b"")
