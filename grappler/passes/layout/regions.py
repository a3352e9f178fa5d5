"""Chooses which of the ops that work in either layout go along with those that must be converted.

They form connected regions. Each converts as a whole, unless that would take more Transposes.
"""

from collections.abc import Iterator, Mapping

from grappler.graph.core import Edit, Tensor
from grappler.passes.layout.axes import Move
from grappler.passes.layout.recipes import Recipe, recipe_for
from grappler.passes.layout.twins import is_transpose
from grappler.rewrite.trace import Trace


def add_regions(edit: Edit, recipes: dict[int, Recipe], trace: Trace) -> None:
    """`recipes` holds the nodes that must be converted, and gains the others."""
    placed = set(recipes)
    for node, recipe in list(recipes.items()):
        for start, start_recipe in _neighbours(edit, node, recipe, placed):
            region = _grow(edit, start, start_recipe, placed)
            images = _images_of(edit, region)
            n_without = _count_transposes(edit, images, recipes)
            recipes.update(region)
            if _count_transposes(edit, images, recipes) > n_without:
                for member in region:
                    del recipes[member]
                    trace.stays(edit, member, "converting it would take more Transposes")


def _grow(edit: Edit, start: int, recipe: Recipe, placed: set[int]) -> dict[int, Recipe]:
    region, pending = {start: recipe}, [start]
    placed.add(start)
    for node in pending:
        for neighbour, its_recipe in _neighbours(edit, node, region[node], placed):
            placed.add(neighbour)
            region[neighbour] = its_recipe
            pending.append(neighbour)
    return region


def _neighbours(edit: Edit, node: int, recipe: Recipe, placed: set[int]) -> Iterator[tuple[int, Recipe]]:
    """The nodes not yet placed that could exchange an image with this one in the new layout."""

    def recipe_of(other: int) -> Recipe | None:
        found = None if other in placed else recipe_for(edit, other, recipe.move.to_channels_first)
        return found if found is not None and found.move == recipe.move else None

    for slot in recipe.image_slots:
        producer, port = edit.input(node, slot)
        if (found := recipe_of(producer)) is not None and port in found.image_ports:
            yield producer, found
    for consumer, slot, port in edit.consumers(node):
        if port in recipe.image_ports and (found := recipe_of(consumer)) is not None and slot in found.image_slots:
            yield consumer, found


def _images_of(edit: Edit, region: Mapping[int, Recipe]) -> list[tuple[Tensor, Move]]:
    """Those that the region touches, and that it takes a Transpose to have in both layouts."""
    images: dict[Tensor, Move] = {}
    for node, recipe in region.items():
        images |= {edit.input(node, slot): recipe.move for slot in recipe.image_slots}
        images |= {(node, port): recipe.move for port in recipe.image_ports}
    return [
        (image, move)
        for image, move in images.items()
        if edit.constant(image) is None and move.as_reshape(edit.shape(image)) is None
    ]


def _count_transposes(edit: Edit, images: list[tuple[Tensor, Move]], converted: Mapping[int, Recipe]) -> int:
    return sum([_needs_transpose(edit, image, move, converted) for image, move in images])


def _needs_transpose(edit: Edit, image: Tensor, move: Move, converted: Mapping[int, Recipe]) -> bool:
    producer, port = image
    wants_new_layout = (
        (consumer in converted and slot in converted[consumer].image_slots) or is_transpose(edit, consumer, move)
        for consumer, slot, read_port in edit.consumers(producer)
        if read_port == port
    )
    if (producer in converted and port in converted[producer].image_ports) or is_transpose(edit, producer, move.back):
        return bool(edit.is_named(producer)) or not all(wants_new_layout)
    return any(wants_new_layout)
