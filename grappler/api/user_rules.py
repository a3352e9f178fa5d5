"""The passes that `rules=` and --rules add."""

import runpy
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from grappler.errors import InputError, RuleError
from grappler.formats.paths import missing
from grappler.passes.table import PASSES
from grappler.rewrite.rule_set import RuleSet
from grappler.rewrite.runner import RulePass, pass_of

_TAKEN = frozenset({"freeze", *(entry.name for entry in PASSES)})
_RUNNING_A_FILE = threading.RLock()  # runpy swaps entries of sys.modules and sys.argv meanwhile


def passes_of(rules: Iterable[object]) -> list[RulePass]:
    """Each is a RuleSet, or the path of a Python file that defines some."""
    rule_sets: dict[str, RuleSet] = {}
    for given in dict.fromkeys(rules):
        for rule_set in _read(given) if isinstance(given, Path) else [given]:
            if not isinstance(rule_set, RuleSet):
                raise InputError(f"the option rules takes RuleSets and the paths of files, not {rule_set!r}")
            if rule_sets.setdefault(rule_set.name, rule_set) is not rule_set or rule_set.name in _TAKEN:
                raise RuleError(f"two passes are named {rule_set.name!r}; give the rule set another name")
    return list(map(pass_of, rule_sets.values()))


def _read(path: Path) -> list[RuleSet]:
    """This runs the file. Only the user ever names one, and a model never does."""
    if not path.is_file():
        raise InputError(f"the file of rules {path} is no regular file") if path.exists() else missing(path)
    try:
        with _RUNNING_A_FILE, _importing_from(path.absolute().parent):
            names = runpy.run_path(str(path), run_name="grappler_rules")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise RuleError(f"{path}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
    if not (rule_sets := [value for value in names.values() if isinstance(value, RuleSet)]):
        raise RuleError(f'{path} defines no RuleSet; start with RULES = RuleSet("my_rules")')
    return list(dict.fromkeys(rule_sets))


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """It comes last, so that no file in it hides an installed module."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
