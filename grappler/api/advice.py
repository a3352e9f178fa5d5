"""A whole `grappler optimize` command that suits a model. Unless the model is large, it is tried first."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grappler.api.loading import load_programs
from grappler.api.needs import Needs
from grappler.api.optimization import run
from grappler.api.options import SPECS, VERIFY_OPTIONS, Options
from grappler.api.outline import Outline
from grappler.api.planning import make_plan
from grappler.api.result import rehearse_saving
from grappler.errors import GrapplerError
from grappler.formats.model import Container, Format
from grappler.formats.paths import Place, is_taken, place_of
from grappler.formats.targets import Target
from grappler.program.program import Program

Given = dict[str, Any]  # options as they are typed: text, tuples of text, or True


class Command(NamedTuple):
    model: str
    output: str
    options: Given

    def __str__(self) -> str:
        words = ["grappler", "optimize", _as_path(self.model), "-o", self.output]
        for name, value in self.options.items():
            flag = f"--{name.replace('_', '-')}"
            for item in value if isinstance(value, tuple | list) else [value]:
                words += [flag] if item is True else [flag, str(item)]
        return shlex.join(words)

    def adding(self, options: Given) -> "Command":
        """What is given already stays as it is."""
        return self._replace(options=self.options | {k: v for k, v in options.items() if k not in self.options})

    def without(self, *names: str) -> "Command":
        return self._replace(options={name: value for name, value in self.options.items() if name not in names})

    @property
    def format(self) -> Format:
        return Target.of(self.output, self.options.get("format")).format

    @property
    def writes_folder(self) -> bool:
        return self.format.container is Container.SAVED_MODEL

    @property
    def freezes(self) -> bool:
        return bool(self.options.keys() & {"freeze", "target", "ema"})

    def to_folder(self) -> "Command":
        file = place_of(self.output)
        return self.without("format")._replace(
            output=_unused_name(Path(file.name).stem.strip("-") or "out", "/", file.parent)
        )

    def parsed(self) -> Options:
        return Options.of(
            {name: self.options[name] for name in self.options if name in SPECS} | {"format": self.format}
        )

    def works(self) -> bool:
        """Runs all of it but for verifying and writing."""
        try:
            rehearse_saving(run(self.model, self.without("verify", "tune", *VERIFY_OPTIONS).parsed()), self.format)
        except (GrapplerError, OSError):
            return False
        return True


class Advice(NamedTuple):
    command: str
    was_tried: bool
    remarks: list[str]


def advise(model: str, needs: Needs) -> Advice | None:
    """How to make the model one for inference: in one file if possible, and else with as much of that as works."""
    command = Command(model, "", needs.tags | needs.freezing | needs.ends | needs.serving)
    as_file = command._replace(output=_unused_name("optimized", ".pb" if needs.has_weights else ".meta"))
    as_folder = command._replace(output=_unused_name("optimized", "/"))
    if not needs.is_cheap_to_try:
        commands = [as_folder if needs.may_keep_state and needs.has_weights else as_file]
    else:
        lesser = (), ("ema",), ("inference",), ("ema", "inference", "layout")
        commands = [each.without(*names) for names in lesser for each in (as_file, as_folder)]
        unfrozen = as_folder if needs.is_saved_model else command._replace(output=_unused_name("optimized", ".meta"))
        commands += [unfrozen.without("freeze", "ema"), unfrozen.without("freeze", "ema", "inference", "layout")]
    return _first_that_works(commands, needs)


def advise_after_refusal(refused: Command) -> Advice | None:
    """The refused command with what it lacks, if that is why it was refused."""
    try:
        if not can_be_read_again(refused.model):
            return None
        options = refused.parsed()
        programs = load_programs(refused.model, options, make_plan(options, []))
        needs = Needs(Outline(min(programs, key=is_not_for_serving), options.fetch))
        if needs.is_cheap_to_try and refused.works():
            return None
        amended = _amendments(refused, needs) if needs.is_cheap_to_try else _certain_amendments(refused, needs)
        return _first_that_works([command for command in amended if command != refused], needs)
    except (GrapplerError, OSError):
        return None


def _amendments(refused: Command, needs: Needs) -> Iterator[Command]:
    """The smallest first. Who has not even named the outputs gets all that the model calls for."""
    least = refused.adding(needs.tags | (needs.freezing if refused.freezes else {}))
    usual, most = least.adding(needs.ends), least.adding(needs.ends | needs.serving)
    most = most if refused.freezes else most.without("ema")
    if refused.freezes and "fetch" in needs.ends:
        usual = most
    else:
        yield least
    yield usual
    if "inference" in needs.serving:
        yield usual.adding({"inference": True})
    yield most
    if not refused.writes_folder:
        yield usual.to_folder()


def _certain_amendments(refused: Command, needs: Needs) -> Iterator[Command]:
    """For a model too large to try: what freezing it cannot do without."""
    if refused.freezes and needs.freezing:
        command = refused.adding(needs.tags | needs.freezing | needs.ends)
        command = command.adding(needs.serving) if "fetch" in needs.ends else command
        has_way_out = command.writes_folder or command.options.keys() & {"state_as_io", "target"}
        yield command.to_folder() if needs.may_keep_state and not has_way_out else command


def _first_that_works(commands: list[Command], needs: Needs) -> Advice | None:
    for command in {str(command): command for command in commands}.values():
        # Escapes for the terminal would change what the command says.
        if str(command).isprintable() and (not needs.is_cheap_to_try or command.works()):
            return Advice(str(command), needs.is_cheap_to_try, list(_remarks(command, needs)))
    return None


def _remarks(command: Command, needs: Needs) -> Iterator[str]:
    if not needs.has_weights and "freeze" not in command.options:
        yield "no checkpoint was found; to freeze the model, add --freeze --checkpoint PATH and write a .pb"
    if "fetch" in needs.ends and "fetch" in command.options:
        yield "--fetch is a guess: check it against the likely outputs"
    for part, whole in needs.shares.items():
        if part in command.options.get("cut_at", ()):
            yield f"{part} is one tower's share of {whole}: feed it the whole batch"
    if "freeze" in command.options:
        for name in sorted(needs.serving.keys() & {"inference", "ema"} - command.options.keys()):
            yield f"the model may need --{name} too"
        if command.writes_folder and needs.writes_variables:
            yield "the model keeps state in variables; for one file, add --state-as-io and write a .pb"


def is_not_for_serving(program: Program) -> bool:
    """Of several MetaGraphs, a command chooses the first for which this is false."""
    return "serve" not in program.source.tags


def can_be_read_again(model: str) -> bool:
    if isinstance(path := place_of(model), Path) and (path.is_fifo() or path.is_char_device()):
        return False
    return model != "-" and not model.startswith("/dev/")


def _as_path(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _unused_name(stem: str, suffix: str, folder: Place = Path()) -> str:
    name, number = stem, 1
    while is_taken(folder / f"{name}{suffix}"):
        name = f"{stem}_{(number := number + 1)}"
    return f"{folder / name}{suffix}"
