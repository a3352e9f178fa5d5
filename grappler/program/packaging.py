"""Finished programs as a ModelFile of the format to be written, which may hold more or less than the input's."""

from grappler import protos
from grappler.errors import InputError
from grappler.formats.model import Chunk, Container, Format, MetaGraph, ModelFile
from grappler.graph.attributes import shape_proto
from grappler.graph.names import find_tensor, tensor_name
from grappler.ops.traits import PLACEHOLDERS
from grappler.program import signatures
from grappler.program.initialization import ensure_initialization
from grappler.program.op_list import update_op_list
from grappler.program.program import Program
from grappler.program.side_files import carried_files, has_variables
from grappler.schema.messages import Message, serialize
from grappler_core.prune import close_fanin


def sole_program(programs: list[Program]) -> Program:
    if len(programs) > 1:
        choices = " or ".join(repr(",".join(program.meta_graph.meta_info_def.tags)) for program in programs)
        raise InputError(f"only a SavedModel holds {len(programs)} MetaGraphs; choose one with --tags {choices}")
    return programs[0]


def check_stateless(program: Program) -> None:
    if program.state:
        listed = ", ".join(map(str, program.state[:5])) + (
            f" and {len(program.state) - 5} more" if len(program.state) > 5 else ""
        )
        is_all_variables = all(state.kind == "variable" for state in program.state)
        hint = ", or let the caller keep the state with --state-as-io" if is_all_variables else ""
        raise InputError(f"one file cannot hold this model's state: {listed}. Write a SavedModel folder instead{hint}")


def package(programs: list[Program], graphs: list[list[Chunk]], format: Format) -> ModelFile:
    source, container = programs[0].file, format.container
    model = ModelFile(format, [], mapped=source.mapped, spills=source.spills, header=source.header)
    if container is not Container.SAVED_MODEL:
        check_stateless(sole_program(programs))
        if source.is_saved_model and has_variables(programs[0]):
            model.notes.append("the variables' values are not part of one file; --freeze makes them constants")
    for program, chunks in zip(programs, graphs, strict=True):
        meta_graph = _meta_graph(program, container)
        added = serialize(ensure_initialization(program, meta_graph, container, model.notes))
        model.meta_graphs.append(MetaGraph(meta_graph, [*chunks, added] if added else chunks))
        model.new_checkpoint |= program.new_checkpoint
    if container is Container.SAVED_MODEL:
        model.header = protos.SavedModel()
        model.header.CopyFrom(source.header)
        model.header.saved_model_schema_version = source.header.saved_model_schema_version or 1
        model.carried = carried_files(programs[0], model.notes)
    return model


def _meta_graph(program: Program, container: Container) -> Message:
    meta_graph, source = protos.MetaGraphDef(), program.file.format.container
    if container is Container.GRAPH_DEF:
        return meta_graph
    meta_graph.CopyFrom(program.meta_graph)
    update_op_list(meta_graph, program.module)
    if container is Container.SAVED_MODEL and source is not Container.SAVED_MODEL:
        meta_graph.meta_info_def.tags[:] = meta_graph.meta_info_def.tags or ["serve"]
    if container is Container.SAVED_MODEL and program.roles.fetch and not signatures.serving_keys(meta_graph):
        if source is not Container.SAVED_MODEL or program.is_frozen:
            meta_graph.signature_def[signatures.DEFAULT_KEY].CopyFrom(_signature_of_fetches(program))
    elif container is Container.META_GRAPH and source is Container.GRAPH_DEF and program.roles.fetch:
        meta_graph.collection_def["train_op"].node_list.value.extend(
            program.roles.fetch
        )  # where Grappler looks for fetches
    return meta_graph


def _signature_of_fetches(program: Program) -> Message:
    graph = program.module.top.graph
    facts = program.module.shapes.analyze(graph)
    needed = close_fanin(graph, roots=[find_tensor(graph, name, "fetch")[0] for name in program.roles.fetch])
    inputs = [*program.roles.feed, *(graph.name(node) for node in graph.with_ops(PLACEHOLDERS) if needed[node])]
    signature = protos.SignatureDef(method_name="tensorflow/serving/predict")
    for infos, names in ((signature.inputs, inputs), (signature.outputs, program.roles.fetch)):
        for name in names:
            node, port = find_tensor(graph, name, "tensor")
            if graph.kind(node).n_inputs is None or graph.kind(node).output_types:
                info = infos[name.removesuffix(":0")]
                info.name, info.dtype = tensor_name(name), graph.kind(node).output_type(port)
                info.tensor_shape.CopyFrom(shape_proto(facts.of((node, port)).shape))
    return signature
