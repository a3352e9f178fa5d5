"""The original as the options ask to see it: some of them change a model's answers on purpose."""

import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from grappler.deploy.averages import find_averages
from grappler.deploy.fetching import reach_fetches
from grappler.deploy.inference import make_inference_model
from grappler.deploy.inputs import change_inputs, inline_calls
from grappler.deploy.trimming import keep_signatures
from grappler.deploy.weights import open_checkpoint
from grappler.formats.checkpoint import write_checkpoint
from grappler.formats.model import MetaGraph, ModelFile
from grappler.passes.driver import Plan
from grappler.program.integrity import mend_references
from grappler.program.program import Program
from grappler.program.roles import Roles
from grappler.rewrite.context import Context, Settings
from grappler.verification.request import Request
from grappler.verification.subject import Subject

_MAX_NAMES_LISTED = 3


class Reference:
    """`subject` is what to run, and `request` how. `notes` say in what it differs from the file."""

    def __init__(self, model: ModelFile, source: MetaGraph, request: Request, files: ExitStack) -> None:
        """Temporary files last as long as `files`."""
        self._model, self._source = model, source
        self.subject = replace(Subject.of(model, source, request.checkpoint), extra_init_ops=request.init_ops)
        self.request = request
        self.notes: list[str] = []
        if request.ema:
            self._restore_averages(files)
        if not all(map(self.subject.has, (*request.fetch, *request.cut_at))):
            self._reach_inner_tensors()
        if request.inference:
            self._stop_training()
        if request.clear_devices:
            self.subject.is_unplaced = True
            self.notes.append("the original ran with its devices cleared")

    @cached_property
    def _program(self) -> Program:
        request = self.request
        program = Program.load(self._model, self._source, Roles([*request.fetch], [*request.feed]))
        program.checkpoint = request.checkpoint
        if request.signature:
            keep_signatures(program, request.signature)
        return program

    @cached_property
    def _context(self) -> Context:
        return Context(self._program.module, Settings(one_device=self.request.freeze))

    def _adopt_program(self) -> None:
        program = self._program
        program.mark_roles()
        mend_references(program)
        data = memoryview(b"".join(program.module.chunks(sys.maxsize)))
        self.subject = replace(self.subject, data=data, meta_graph=type(program.meta_graph)())
        self.subject.meta_graph.CopyFrom(program.meta_graph)

    def _restore_averages(self, files: ExitStack) -> None:
        """A checkpoint of its own, so that every loader restores them."""
        if not (averages := find_averages(self._program)):
            self.notes.append("the checkpoint holds no moving averages, so the original ran with its saved values")
            return
        checkpoint = open_checkpoint(self._program)
        self.subject.checkpoint = Path(files.enter_context(tempfile.TemporaryDirectory()), "averages")
        keys = checkpoint.keys()
        write_checkpoint(self.subject.checkpoint, {key: checkpoint.read(averages.get(key, key)) for key in keys})
        self.notes.append(f"the original was restored with its moving averages, of {_listed(list(averages))}")

    def _reach_inner_tensors(self) -> None:
        inner = reach_fetches(self._program, self._context)
        if cuts := [name for name in self.request.cut_at if not self.subject.has(name)]:
            inline_calls(self._context)
        if inner or cuts:
            self.notes.append(f"the original's calls were inlined, to reach {_listed(inner + cuts)}")
        self.request = replace(self.request, fetch=tuple(self._program.roles.fetch))
        self._adopt_program()

    def _stop_training(self) -> None:
        program, request, context = self._program, self.request, self._context
        change_inputs(program, request.cut_at, request.bind, request.shape, context)
        make_inference_model(program, Plan((), settings=context.settings), context)
        assert program.inference is not None
        bound, rewritten = program.inference
        if bound:
            values = ", ".join(f"{name}={value.item()}" for name, value in bound.items())
            self.notes.append(f"the original ran in inference mode, with {values}")
        if not rewritten:
            self.request = replace(request, bind={**request.bind, **bound})
            return
        self._adopt_program()
        self.subject.is_rewritten, self.request = True, replace(request, bind={})
        self.notes.append(
            f"no input turns training off at {_listed(rewritten)}, so the original ran after the step of --inference "
            "alone; that step itself was not verified"
        )


def _listed(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMES_LISTED
    return ", ".join(map(repr, names[:_MAX_NAMES_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")
