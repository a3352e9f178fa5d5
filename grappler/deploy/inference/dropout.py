"""Takes out dropout and noise layers. The scale that makes up for a mask is what proves it to be dropout's."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from grappler.deploy.inference.reach import Reach
from grappler.deploy.inference.surgery import Surgery
from grappler.ops.groups import ADDS, DIVISIONS
from grappler.ops.traits import IFS, SWITCHES
from grappler.program import noise
from grappler.program.activations import Value
from grappler.program.scalars import Scalars
from grappler.schema import dtypes

SELU_FLOOR = -1.7580993408473766  # what alpha dropout sets a dropped element to
TRIAL_VALUE = 0.3  # stands for a rate that is known only at run time


class _Site(NamedTuple):
    """One use of a mask."""

    node: Value
    kept: Value
    mask: noise.Mask
    chance: float  # that an element is kept
    scalars: Scalars
    reach: Reach

    def is_close(self, number: float | None, expected: float) -> bool:
        is_wide = self.node.attrs["T"] in (dtypes.FLOAT, dtypes.DOUBLE)
        return number is not None and math.isclose(number, expected, rel_tol=1e-4 if is_wide else 2e-2)

    def unscaled(self, node: Value) -> Value | None:
        """x, if the node is x / chance."""
        if node.op in DIVISIONS and self.is_close(self.scalars.of(node.input(1)), self.chance):
            return node.input(0)
        for x, factor in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
            if self.is_close(self.scalars.of(factor), 1 / self.chance):
                return x
        return None

    def readers(self, value: Value) -> list[tuple[Value, int]]:
        """Those that take its elements."""
        found = value.readers(noise.RESHAPES)
        return [(reader, slot) for reader, slot in found if reader in self.reach and reader.op != "Shape"]

    def sole_reader(self, value: Value, ops: frozenset[str]) -> tuple[Value, Value] | None:
        """With its other operand."""
        readers = self.readers(value)
        if len(readers) != 1 or readers[0][0].op not in ops:
            return None
        reader, slot = readers[0]
        return reader, reader.input(1 - slot)


def _scaled_before(site: _Site, surgery: Surgery) -> bool:
    """(x / keep) * mask, and select(mask, x / keep, 0)."""
    scaling = site.kept.origin(noise.RESHAPES)
    if site.node.op in DIVISIONS or (x := site.unscaled(scaling)) is None:
        return False
    if scaling == site.kept:
        surgery.forward(site.node, x)
    elif len(site.readers(scaling)) == 1:
        surgery.forward(scaling, x)
        surgery.forward(site.node, site.kept)
    else:
        return False
    return True


def _scaled_mask(site: _Site, surgery: Surgery) -> bool:
    """x * (mask / keep)."""
    expected = site.chance if site.node.op in DIVISIONS else 1 / site.chance
    readers = site.readers(site.node)
    if not site.is_close(site.scalars.of(site.kept), expected) or {reader.op for reader, _ in readers} != {"Mul"}:
        return False
    for reader, slot in readers:
        surgery.forward(reader, reader.input(1 - slot))
    return True


def _scaled_after(site: _Site, surgery: Surgery) -> bool:
    """(x * mask) / keep."""
    readers = site.readers(site.node)
    if site.node.op in DIVISIONS or not readers or any(site.unscaled(r) != r.input(slot) for r, slot in readers):
        return False
    surgery.forward(site.node, site.kept)
    for reader, slot in readers:
        surgery.forward(reader, reader.input(slot))
    return True


def _alpha_dropout(site: _Site, surgery: Surgery) -> bool:
    """a * (x * mask + floor * (1 - mask)) + b, where a and b restore the mean and the variance."""
    rate = 1 - site.chance
    a = (site.chance * (1 + rate * SELU_FLOOR**2)) ** -0.5
    chain = [(site.node, site.kept)]
    for ops, expected in ((ADDS, None), (frozenset({"Mul"}), a), (ADDS, -a * SELU_FLOOR * rate)):
        if (link := site.sole_reader(chain[-1][0], ops)) is None:
            return False
        if expected is not None and not site.is_close(site.scalars.of(link[1]), expected):
            return False
        chain.append((link[0], next(operand for operand in link[0].inputs if operand != link[1])))
    for node, operand in chain:
        surgery.forward(node, operand)
    return True


def _unscaled_depth(site: _Site, surgery: Surgery) -> bool:
    """shortcut + coin * residual. As in the paper on stochastic depth, inference takes the coin's mean."""
    shape = site.mask.draw.input(noise.shape_slot(site.mask.draw)).array
    if site.node.op != "Mul" or shape is None or shape.prod() != 1 or site.sole_reader(site.node, ADDS) is None:
        return False
    if site.scalars.assumed:  # the chance is not known
        return False
    surgery.set_number(next(operand for operand in site.node.inputs if operand != site.kept), site.chance)
    return True


def _keeps_all(site: _Site, surgery: Surgery) -> bool:
    if site.chance != 1 or site.node.op in DIVISIONS or site.scalars.of(site.kept) is not None:
        return False
    surgery.forward(site.node, site.kept)
    return True


_FORMS: tuple[Callable[[_Site, Surgery], bool], ...] = (
    _scaled_before,
    _alpha_dropout,
    _scaled_mask,
    _scaled_after,
    _keeps_all,
    _unscaled_depth,
)


def remove_noise(draw: Value, reach: Reach, theirs: Scalars, surgery: Surgery) -> None:
    """`theirs` assumes the learning phases that are the caller's to set. What they steer is left alone."""
    if surgery.is_kept(draw):
        return
    if draw.op in noise.NORMALS:
        for jitter in noise.find_jitter(draw):
            if jitter.node in reach:
                surgery.forward(jitter.node, jitter.node.input(jitter.kept_slot))
                surgery.rewritten.append(jitter.node.name)
        return
    for mask in noise.find_masks(draw):
        if mask.value not in reach or _depends_on(mask.threshold, theirs):
            continue
        doubts = [
            "it picks a branch at random"
            for reader, slot in mask.value.readers(noise.RESHAPES)
            if reader in reach and _is_steered(reader, slot)
        ]
        for site in _sites(mask, reach):
            if not (0 < site.chance <= 1 and any(remove(site, surgery) for remove in _FORMS)):
                doubts.append(f"it drops elements at {site.node.name!r}, and nothing scales up the others")
            elif site.chance != 1:
                surgery.rewritten.append(site.node.name)
        if doubts and mask.has_one_chance:
            surgery.refuse(draw, doubts[0])


def _depends_on(value: Value, theirs: Scalars) -> bool:
    scalars = Scalars(dict.fromkeys(theirs.assumed))
    return scalars.of(value) is None and any(unknown in theirs.assumed for unknown in scalars.unknowns)


def _is_steered(reader: Value, slot: int) -> bool:
    return (reader.op in SWITCHES and slot == 1) or (reader.op in IFS and slot == 0)


def _sites(mask: noise.Mask, reach: Reach) -> Iterator[_Site]:
    scalars = Scalars()
    if mask.chance(scalars) is None:
        scalars = Scalars(dict.fromkeys(scalars.unknowns, TRIAL_VALUE))
    chance = mask.chance(scalars)
    for node, slot, keeps_at in noise.droppings(mask):
        if node in reach:
            kept = math.nan if chance is None else chance if keeps_at else 1 - chance
            yield _Site(node, node.input(slot), mask, kept, scalars, reach)
