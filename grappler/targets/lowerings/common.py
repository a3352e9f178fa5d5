"""The lowerings that every converter gains from."""

from grappler.passes.table import Runnable, passes_named
from grappler.targets.converter import Converter
from grappler.targets.lowerings.boxes import BOXES
from grappler.targets.lowerings.branches import Branches
from grappler.targets.lowerings.cases import Cases
from grappler.targets.lowerings.casts import CASTS
from grappler.targets.lowerings.dense_lists import DenseLists
from grappler.targets.lowerings.division import DIVISION
from grappler.targets.lowerings.functions import FUNCTIONS
from grappler.targets.lowerings.last_items import LastItems
from grappler.targets.lowerings.layers import LAYERS
from grappler.targets.lowerings.list_items import ListItems
from grappler.targets.lowerings.list_uses import lists_of
from grappler.targets.lowerings.spellings import spell_out
from grappler.targets.lowerings.tables import Tables
from grappler.targets.lowerings.unrolling import Unrolling
from grappler.targets.lowerings.v1_loops import V1Loops
from grappler.targets.lowerings.weighted_sums import WEIGHTED_SUMS, WeightedSums

SPELLINGS = (FUNCTIONS, LAYERS, BOXES, DIVISION)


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
        spell_out("lower_ops", SPELLINGS, lambda name: name not in converter.ops),
        WeightedSums(frozenset(WEIGHTED_SUMS) - (converter.ops - converter.misread_ops)),
    )


def fallbacks_for(converter: Converter) -> tuple[Runnable, ...]:
    """For the loops with a list that it does not take, and for the ops that it gets wrong."""
    takes = converter.takes_list
    return (
        Unrolling(lambda loop: all(takes(loop, variable) for variable in lists_of(loop))),
        DenseLists(takes),
        spell_out("lower_misread_ops", SPELLINGS, converter.misread_ops.__contains__),
    )
