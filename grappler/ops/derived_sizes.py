"""Unknown sizes that follow from other unknown sizes. Two that follow in the same way are the same size."""

from dataclasses import dataclass

from grappler.ops.facts import Dim, Symbol

_MAX_FACTOR = 2**32
_MAX_MEMBERS = 8


@dataclass(frozen=True, slots=True)
class Multiple(Symbol):
    """As when a batch of sequences is reshaped to one of rows."""

    unit: Symbol
    factor: int


@dataclass(frozen=True, slots=True)
class Broadcast(Symbol):
    """The size of each member that is not 1, as when a batch meets its mask in layer after layer."""

    members: frozenset[Symbol]


def scaled(size: Symbol, numerator: int, denominator: int) -> Dim:
    unit, factor = (size.unit, size.factor) if isinstance(size, Multiple) else (size, 1)
    factor, remainder = divmod(factor * numerator, denominator)
    return None if remainder or factor > _MAX_FACTOR else unit if factor == 1 else Multiple(unit, factor)


def broadcast_of(*sizes: Symbol) -> Dim:
    members = frozenset().union(*[size.members if isinstance(size, Broadcast) else (size,) for size in sizes])
    is_nested = any(isinstance(member, Multiple) and isinstance(member.unit, Broadcast) for member in members)
    return None if is_nested or len(members) > _MAX_MEMBERS else Broadcast(members)
