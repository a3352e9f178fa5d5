"""The options of `optimize` that a model calls for."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from grappler.aliases import as_given
from grappler.api.options import Options
from grappler.api.outline import PIPELINE, TOWER, Outline
from grappler.api.planning import make_plan
from grappler.api.steps import prepare
from grappler.deploy.averages import has_moving_averages
from grappler.deploy.devices import foreign_devices
from grappler.deploy.inference import make_inference_model
from grappler.errors import InputError
from grappler.formats import prefixes
from grappler.formats.folders import default_checkpoint
from grappler.graph.kinds import Kind
from grappler.ops.groups import CHANNELS_FIRST, FUSED_BATCH_NORMS
from grappler.ops.traits import VARIABLES, op_set
from grappler.program import collections
from grappler.program.program import Program
from grappler.program.roles import Roles
from grappler.rewrite.context import Context

MAX_TRIED_NODES, MAX_TRIED_BYTES = 25_000, 128 << 20

_SIGNS_OF_TRAINING = op_set("RandomUniform StatelessRandomUniformV2 AssignSub AssignSubVariableOp")
_VARIABLE_WRITES = re.compile(r"^Assign|^(Resource)?Scatter(?!Nd$)")
_TABLES = re.compile("Table")
_SLIDING = re.compile(r"Conv|Pool")


class Needs:
    """The groups of options are as they are typed."""

    def __init__(self, outline: Outline) -> None:
        self._program, self._outline = outline.program, outline
        self._nodes, self._needed = self._outline.anatomy.columns, self._outline.needed
        self.is_saved_model = outline.program.file.is_saved_model

    def _runs(self, ops: re.Pattern[str] | frozenset[str]) -> bool:
        return bool((self._outline.anatomy.running(ops) & self._needed).any())

    @cached_property
    def _own_checkpoint(self) -> Path | None:
        with suppress(InputError):
            prefix = self._program.checkpoint or default_checkpoint(self._program.file)
            if prefix is not None and prefixes.has_index(prefix):
                return prefix
        return None

    @cached_property
    def _checkpoint(self) -> Path | None:
        """The model's own, or else the latest in its folder, as beside an Estimator's graph.pbtxt."""
        path = self._program.file.path
        if self._own_checkpoint or self._program.checkpoint or path is None or self.is_saved_model:
            return self._own_checkpoint
        with suppress(InputError):
            if prefixes.has_index(prefix := prefixes.find_prefix(path.parent)):
                return prefix
        return None

    @cached_property
    def has_weights(self) -> bool:
        """Whether the values of its variables are at hand, if it has any."""
        return not self._runs(VARIABLES) or self._checkpoint is not None

    @cached_property
    def is_cheap_to_try(self) -> bool:
        files = prefixes.checkpoint_files(self._checkpoint) if self._checkpoint else []
        n_bytes = self._program.file.n_bytes + sum(file.stat().st_size for file in files if file.is_file())
        return self._program.module.n_nodes_read <= MAX_TRIED_NODES and n_bytes <= MAX_TRIED_BYTES

    @property
    def writes_variables(self) -> bool:
        return self._runs(_VARIABLE_WRITES) and "inference" not in self.serving

    @property
    def may_keep_state(self) -> bool:
        return self.writes_variables or self._runs(_TABLES) or bool(collections.asset_tensors(self._program.meta_graph))

    @property
    def tags(self) -> dict[str, Any]:
        choices = [source.tags for source in self._program.file.meta_graphs]
        return {"tags": ",".join(self._program.source.tags)} if len(choices) > 1 else {}

    @property
    def freezing(self) -> dict[str, Any]:
        if not self.has_weights or not self._outline.outputs or not (self.is_saved_model or self._runs(VARIABLES)):
            return {}
        return {"freeze": True} | (
            {"checkpoint": as_given(str(self._checkpoint))} if self._is_checkpoint_foreign else {}
        )

    @property
    def _is_checkpoint_foreign(self) -> bool:
        return self._checkpoint != self._own_checkpoint

    @cached_property
    def ends(self) -> dict[str, Any]:
        outline = self._outline
        cuts = [entry.name for entry in outline.inputs if entry.role in (PIPELINE, TOWER)]
        options = {"fetch": () if outline.names_outputs else outline.guess.together, "cut_at": cuts}
        # The options part their names at commas, and trim them.
        return {
            option: tuple(names)
            for option, names in options.items()
            if names and all("," not in name and name == name.strip() for name in names)
        }

    @cached_property
    def serving(self) -> dict[str, Any]:
        options = {
            "inference": self._shows_training() or self._is_changed_by_inference(),
            "ema": self._has_averages(),
            "clear_devices": bool(foreign_devices(self._program.module)),
            "layout": "NHWC" if self._has_channels_first() else None,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def shares(self) -> dict[str, str]:
        """The cuts that are one tower's share of a batch, each with the name of the whole."""
        name = self._outline.graph.name
        return {
            f"{name(part[0])}:{part[1]}": f"{name(whole[0])}:{whole[1]}" for part, whole in self._outline.shares.items()
        }

    def _shows_training(self) -> bool:
        nodes = self._nodes
        norms = nodes.with_ops(FUSED_BATCH_NORMS) & self._needed
        norms = nodes.by_kind(norms, lambda kind: kind.attrs.get("is_training"))
        return bool(self._outline.learning_phases) or bool(norms.any()) or self._runs(_SIGNS_OF_TRAINING)

    def _is_changed_by_inference(self) -> bool:
        """Takes the step on a copy, for what no single op gives away, such as a batch norm made of arithmetic."""
        if not (outputs := self._outline.output_names):
            return False
        try:
            options = Options.of(self.ends | {"fetch": outputs})
            plan, file = make_plan(options, []), replace(self._program.file, notes=[])
            program = Program.load(file, self._program.source, Roles([*outputs]))
            context = Context(program.module, plan.settings)
            prepare(program, options, plan, context)
        except InputError:
            return False
        try:
            make_inference_model(program, plan, context)
        except InputError:  # it has found something that it cannot turn off
            return True
        return program.inference is not None and any(program.inference)

    def _has_averages(self) -> bool:
        with suppress(InputError):  # freezing will say what is wrong with the checkpoint
            return bool(self.freezing) and has_moving_averages(replace(self._program, checkpoint=self._checkpoint))
        return False

    def _has_channels_first(self) -> bool:
        """A CPU runs few such ops."""

        def is_channels_first(kind: Kind) -> bool:
            return CHANNELS_FIRST.get(kind.attrs.get("data_format", b""), False)

        nodes = self._nodes
        if nodes.by_kind(nodes.where_op(_SLIDING.search) & self._needed, is_channels_first).any():
            return True
        bodies = [scope.graph for scope in self._program.module.scopes() if scope.name]
        return any(
            is_channels_first(kind)
            for body in bodies
            for kind in body.kinds_with_ops(set(filter(_SLIDING.search, body.count_ops())))
        )
