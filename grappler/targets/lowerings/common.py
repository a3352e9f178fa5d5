"""The lowerings that every converter gains from."""

from grappler.passes.table import Runnable, passes_named
from grappler.targets.converter import Converter
from grappler.targets.lowerings.boxes import BOXES
from grappler.targets.lowerings.branches import Branches
from grappler.targets.lowerings.cases import Cases
from grappler.targets.lowerings.casts import CASTS
from grappler.targets.lowerings.dense_lists import DenseLists
from grappler.targets.lowerings.functions import FUNCTIONS
from grappler.targets.lowerings.last_items import LastItems
from grappler.targets.lowerings.layers import LAYERS
from grappler.targets.lowerings.list_items import ListItems
from grappler.targets.lowerings.list_uses import lists_of
from grappler.targets.lowerings.spellings import spell_out
from grappler.targets.lowerings.tables import Tables
from grappler.targets.lowerings.unrolling import Unrolling
from grappler.targets.lowerings.v1_loops import V1Loops


def passes_for(converter: Converter, prefers_ifs: bool = True) -> tuple[Runnable, ...]:
    """No other runtime has asserts, and what they check often takes ops that it lacks too."""
    return (
        *passes_named("debug_stripper"),
        V1Loops(with_conds=prefers_ifs),
        Branches(with_results=prefers_ifs),
        Cases(),
        LastItems(),
        ListItems(),
        Tables(),
        CASTS,
        spell_out(converter, (FUNCTIONS, LAYERS, BOXES)),
    )


def fallbacks_for(converter: Converter) -> tuple[Runnable, ...]:
    """For the loops with a list that it does not take."""
    takes = converter.takes_list
    return Unrolling(lambda loop: all(takes(loop, variable) for variable in lists_of(loop))), DenseLists(takes)
