"""TF Lite, also known as LiteRT, with its builtin ops only."""

from collections.abc import Iterator

from grappler.formats.model import Container
from grappler.functions.function import Function
from grappler.ops.traits import op_set
from grappler.rewrite.views import Node
from grappler.targets.converter import Converter, End, Handover, Obstacle
from grappler.targets.loops.anatomy import Loop
from grappler.targets.lowerings import common
from grappler.targets.lowerings.error_function import ERF
from grappler.targets.lowerings.fused_lstm import FusedLstm, is_fused_lstm
from grappler.targets.lowerings.list_items import ListItems
from grappler.targets.lowerings.list_shapes import ListShapes
from grappler.targets.lowerings.list_uses import has_fixed_length, has_inner_lists
from grappler.targets.lowerings.own_functions import separate_functions
from grappler.targets.table import Target

_REFUSED_DTYPES = {"Div": "int64", "MatrixDiagV3": "bool", "MatMul": "float64"}


def array_name(end: End) -> str:
    return end.tensor.removesuffix(":0")


def _command(model: Handover) -> list[str]:
    if model.signature:
        source = [
            f"--saved_model_dir={model.path}",
            f"--saved_model_signature_key={model.signature}",
            f"--saved_model_tag_set={','.join(model.tags)}",
        ]
    else:
        inputs, outputs = (",".join(map(array_name, side)) for side in (model.inputs, model.outputs))
        source = [f"--graph_def_file={model.path}", f"--input_arrays={inputs}", f"--output_arrays={outputs}"]
        source.insert(0, "--enable_v1_converter")
    return ["tflite_convert", *source, f"--output_file={model.beside('.tflite')}"]


def _objections(node: Node) -> Iterator[Obstacle]:
    attrs = node.attrs
    if node.op == "Placeholder" and attrs["shape"] is None:
        yield Obstacle(node, "it needs the rank of each input", "--shape")
    if node.op == "HashTableV2" and {attrs["key_dtype"].name, attrs["value_dtype"].name} != {"string", "int64"}:
        yield Obstacle(node, "its tables go from string to int64, or the other way", "--cut-at")
    if node.op in _REFUSED_DTYPES and attrs["T"].name == (dtype := _REFUSED_DTYPES[node.op]):
        yield Obstacle(node, f"it lacks the op for {dtype}")


def _takes_list(loop: Loop, variable: int) -> bool:
    """It makes a tensor of a list, so it needs the items' shape. If the list says nothing, it infers one."""
    start = loop.starts[variable].node
    sizes = start.inputs[0].value if start.op == "TensorListReserve" else None
    is_open = sizes is not None and -1 in sizes and (sizes.ndim > 0 or has_inner_lists(loop))
    return has_fixed_length(loop, variable) and not is_open


def _fuses(function: Function) -> bool:
    return function.stands_for_an_op or is_fused_lstm(function)


_CONVERTER = Converter(
    "tflite",
    _command,
    _objections,
    op_set("Placeholder HashTableV2").union(_REFUSED_DTYPES),
    reads_folders=True,
    reads_text=True,
    takes_list=_takes_list,
    fuses=_fuses,
)

TARGET = Target(
    Container.GRAPH_DEF,
    passes=(*common.passes_for(_CONVERTER), ListShapes(measures=True)),
    fallbacks=(*common.fallbacks_for(_CONVERTER), ERF),
    last_passes=(FusedLstm(), ListItems()),
    last_steps=(separate_functions,),
    converter=_CONVERTER,
)
