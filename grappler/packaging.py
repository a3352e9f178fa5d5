"""Finished jobs as a Model of the format to be written, which may hold more or less than the input's."""

from pathlib import Path

from grappler import protos
from grappler.errors import InputError
from grappler.formats import folders
from grappler.formats.model import CarriedFile, Chunk, Container, Format, MetaGraph, Model
from grappler.graph.attributes import shape_proto
from grappler.graph.names import find_tensor, tensor_name
from grappler.graph.traits import PLACEHOLDERS, VARIABLES
from grappler.job import Job
from grappler.metagraph import signatures
from grappler.metagraph.op_list import update_op_list
from grappler.schema.messages import Message
from grappler_core.prune import close_fanin


def sole_job(jobs: list[Job]) -> Job:
    if len(jobs) > 1:
        choices = " or ".join(repr(",".join(job.shell.meta_info_def.tags)) for job in jobs)
        raise InputError(f"only a SavedModel holds {len(jobs)} MetaGraphs; choose one with --tags {choices}")
    return jobs[0]


def check_stateless(job: Job) -> None:
    if job.state:
        listed = ", ".join(job.state[:5]) + (f" and {len(job.state) - 5} more" if len(job.state) > 5 else "")
        raise InputError(f"one file cannot hold this model's state: {listed}. Write a SavedModel folder instead")


def package(jobs: list[Job], graphs: list[list[Chunk]], format: Format) -> Model:
    source, container = jobs[0].model, format.container
    model = Model(format, [], mapped=source.mapped, shell=source.shell)
    if container is not Container.SAVED_MODEL:
        check_stateless(sole_job(jobs))
        if source.is_saved_model and _has_variables(jobs[0]):
            model.notes.append("the variables' values are not part of one file; --freeze makes them constants")
    for job, chunks in zip(jobs, graphs, strict=True):
        model.meta_graphs.append(MetaGraph(_shell(job, container), chunks))
        model.new_checkpoint |= job.new_checkpoint
    if container is Container.SAVED_MODEL:
        model.shell = protos.SavedModel()
        model.shell.CopyFrom(source.shell)
        model.shell.saved_model_schema_version = source.shell.saved_model_schema_version or 1
        model.carried = _carried(jobs[0], model.notes)
    return model


def _has_variables(job: Job) -> bool:
    return bool(job.module.top.graph.with_ops(VARIABLES))


def _shell(job: Job, container: Container) -> Message:
    shell, source = protos.MetaGraphDef(), job.model.format.container
    if container is Container.GRAPH_DEF:
        return shell
    shell.CopyFrom(job.shell)
    update_op_list(shell, job.module)
    if container is Container.SAVED_MODEL and source is not Container.SAVED_MODEL:
        shell.meta_info_def.tags[:] = shell.meta_info_def.tags or ["serve"]
    if container is Container.SAVED_MODEL and job.options.fetch and not signatures.serving_keys(shell):
        if source is not Container.SAVED_MODEL or job.options.freeze:
            shell.signature_def[signatures.DEFAULT_KEY].CopyFrom(_signature_of_fetches(job))
    elif container is Container.META_GRAPH and source is Container.GRAPH_DEF and job.options.fetch:
        shell.collection_def["train_op"].node_list.value.extend(job.options.fetch)  # where Grappler looks for fetches
    return shell


def _signature_of_fetches(job: Job) -> Message:
    graph = job.module.top.graph
    facts = job.context.facts(graph)
    needed = close_fanin(graph, roots=[find_tensor(graph, name, "fetch")[0] for name in job.options.fetch])
    inputs = [*job.options.feed, *(graph.name(node) for node in graph.with_ops(PLACEHOLDERS) if needed[node])]
    signature = protos.SignatureDef(method_name="tensorflow/serving/predict")
    for infos, names in ((signature.inputs, inputs), (signature.outputs, job.options.fetch)):
        for name in names:
            node, port = find_tensor(graph, name, "tensor")
            if graph.kind(node).n_inputs is None or graph.kind(node).output_types:
                info = infos[name.removesuffix(":0")]
                info.name, info.dtype = tensor_name(name), graph.kind(node).output_type(port)
                info.tensor_shape.CopyFrom(shape_proto(facts.of((node, port)).shape))
    return signature


def _carried(job: Job, notes: list[str]) -> dict[Path, CarriedFile]:
    carried, options = dict(job.model.carried), job.options
    if options.for_serving:
        carried.pop(folders.KERAS_FILE, None)  # it describes layers whose functions are gone
    if options.freeze or options.checkpoint:
        carried = {path: file for path, file in carried.items() if path.parts[0] != folders.VARIABLES_PREFIX.parts[0]}
    if options.freeze or not _has_variables(job) or folders.VARIABLES_PREFIX.with_suffix(".index") in carried:
        return carried
    prefix = options.checkpoint or folders.default_checkpoint(job.model)
    if prefix is None or not Path(f"{prefix}.index").is_file():
        if not job.model.is_saved_model:
            notes.append("the model has variables but no checkpoint, so they have no values; see --checkpoint")
        return carried
    for file in folders.checkpoint_files(prefix):
        carried[Path(f"{folders.VARIABLES_PREFIX}{file.name.removeprefix(prefix.name)}")] = CarriedFile.at(file)
    return carried
