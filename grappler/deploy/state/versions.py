"""The values that a variable goes through in one run, and which of them holds once certain nodes have run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from grappler.errors import InputError
from grappler.graph.core import Tensor

Branch: TypeAlias = frozenset[tuple[Tensor, int]]  # the (predicate, port) of each Switch on the way to a node


@dataclass(frozen=True, eq=False)
class Version:
    tensor: Tensor
    writes: frozenset[str] = frozenset()  # the nodes that led to it, or that would have in another branch
    branch: Branch = frozenset()
    previous: "Version | None" = None

    def as_seen_from(self, branch: Branch) -> "Version":
        """The last one on the way to this that is there whenever that branch runs."""
        version = self
        while version.previous is not None and not version.branch <= branch:
            version = version.previous
        return version


def latest(variable: str, versions: Iterable[Version]) -> Version:
    """The one that all others led to. After a cond, that is the one which its branches were merged into."""
    candidates = sorted(set(versions), key=lambda version: (-len(version.writes), len(version.branch), version.tensor))
    for other in candidates[1:]:
        if not other.writes <= candidates[0].writes:
            first, second = min(other.writes - candidates[0].writes), min(candidates[0].writes - other.writes)
            raise InputError(
                f"--state-as-io cannot follow {variable!r}: {first!r} and {second!r} write it in no fixed order"
            )
    return candidates[0]
