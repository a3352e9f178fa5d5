"""`optimize`: a model in, a Result out."""

import time
from dataclasses import replace
from typing import Any

from grappler.boundary import Boundary
from grappler.config import make_plan
from grappler.errors import InputError
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.item import GrapplerItem, fed_names, kept_names
from grappler.job import Job
from grappler.options import VERIFY_OPTIONS, Options
from grappler.passes.base.context import Journal
from grappler.pipeline import Plan, Progress
from grappler.result import Result


def optimize(model: Any, **options: Any) -> Result:
    """Optimize a model, which is left as it is.

    `model` is a path, a serialized GraphDef, a GraphDef or MetaGraphDef (ours or TensorFlow's), or a
    GrapplerItem. The options are those of the command line, with `_` for `-`: `fetch`, `feed`, `keep`,
    `tags`, `signature`, `passes`, `skip`, `config`, `erase_noinline`, `aggressive`, `freeze`,
    `checkpoint`, `layout`, `cut_at`, `bind`, `shape`, and `verify` with its `inputs`, `tolerance` and
    `allow_side_effects`. Raises GrapplerError.
    """
    return run(model, Options.of(options))


def run(model: Any, options: Options, progress: Progress | None = None, for_graph_def: bool = False) -> Result:
    """`for_graph_def`: the result will be written without its MetaGraph."""
    if options.verify:
        from grappler.verification.runtime import import_tensorflow

        import_tensorflow()  # if it is missing, say so before any work
    elif ignored := [name for name in VERIFY_OPTIONS if getattr(options, name) != getattr(Options, name)]:
        raise InputError(f"the option {ignored[0]} is for verifying; give verify too")
    start = time.perf_counter()
    jobs = load_jobs(model, options, for_graph_def=for_graph_def)
    try:
        for job in jobs:
            job.run(progress)
    except MemoryError:
        raise InputError(f"there is not enough memory for {jobs[0].model.label}") from None
    seconds = time.perf_counter() - start
    return Result(jobs, seconds, _verify(model, jobs, progress) if options.verify else None)


def _verify(source: Any, jobs: list[Job], progress: Progress | None) -> dict[str, Any]:
    from grappler.verification.verdict import verify_jobs

    if progress is not None:
        progress("running both models in TensorFlow")
    verdict = verify_jobs(jobs, tuple(source.init_ops) if isinstance(source, GrapplerItem) else ())
    verdict.check()
    return verdict.to_json()


def load_jobs(source: Any, options: Options, journal: Journal | None = None, for_graph_def: bool = False) -> list[Job]:
    """One for each MetaGraph that the options choose."""
    notes: list[str] = []
    plan = make_plan(options, notes)
    if isinstance(source, GrapplerItem):
        return [_job_of_item(source, options, plan, notes)]
    model = read_model(source)
    model.notes += notes
    meta_graphs = select_meta_graphs(model, None if options.tags is None else list(options.tags))
    return [
        Job.load(model, meta_graph, options, plan, journal, for_graph_def=for_graph_def) for meta_graph in meta_graphs
    ]


def _job_of_item(item: GrapplerItem, options: Options, plan: Plan, notes: list[str]) -> Job:
    model = read_model(item.graph)
    model.notes += notes
    options = replace(options, fetch=(*item.fetch, *options.fetch), feed=(*fed_names(item), *options.feed))
    if options.inputs is None:
        feeds = (entry for entry in item.feed if not isinstance(entry, str))
        options = replace(options, inputs={name: value for name, value in feeds if value is not None})
    plan = replace(plan, optimize_functions=item.optimize_function_library)
    job = Job.load(
        model, model.meta_graphs[0], options, plan, differentiable=not item.allow_non_differentiable_rewrites
    )
    job.extra = Boundary(keep=kept_names(item), pinned=[item.save_op, item.restore_op])
    return job
