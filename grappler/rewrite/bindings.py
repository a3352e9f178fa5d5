"""From what the matcher found for a pattern to the rule's answer for it."""

from functools import lru_cache
from typing import Any

import numpy as np

from grappler.graph.kinds import Kind
from grappler.rewrite.expressions import Call, Expression, Literal, Output, Variable
from grappler.rewrite.patterns import Case
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.rewrite.rule_set import Parameter, Rule
from grappler.rewrite.scene import AS_BOUND, Operand, Place, Scene
from grappler.rewrite.values import DType, PlainShape, read_only, shown_attribute


@lru_cache(maxsize=4096)
def deciding_registers(rule: Rule, case: Case) -> tuple[list[int], list[int]]:
    """Those whose kinds, and those whose shapes, are all that the rule's answer depends on."""
    taken = [(p.aspect, case.places[p.variable]) for p in rule.parameters if p.variable in case.places]
    values = [case.places[p.variable] for p in rule.parameters if not p.aspect and p.variable.is_constant]
    return [*case.nodes.values(), *values], [register for aspect, register in taken if aspect == "shape"]


class Bindings:
    def __init__(self, rule: Rule, case: Case, kinds: tuple[Kind, ...], shapes: tuple[PlainShape, ...]) -> None:
        by_kind, by_shape = deciding_registers(rule, case)
        self._rule, self._case = rule, case
        self._kinds, self._shapes = dict(zip(by_kind, kinds, strict=True)), dict(zip(by_shape, shapes, strict=True))
        self.arguments = {parameter.name: self._argument(parameter) for parameter in rule.parameters}  # of its function

    @property
    def question(self) -> tuple[object, ...]:
        """Equal for matches whose arguments are. A kind stands for its array, and a repr tells 0.0 from -0.0."""
        return self._rule, *(
            self._kinds[self._register(parameter.variable)] if isinstance(value, np.ndarray) else repr(value)
            for parameter, value in zip(self._rule.parameters, self.arguments.values(), strict=True)
        )

    def _register(self, variable: Variable) -> int:
        case = self._case
        return case.attributes[variable.name][0] if variable.name in case.attributes else case.places[variable]

    def _argument(self, parameter: Parameter) -> Any:
        variable = parameter.variable
        if variable.name in self._case.attributes:
            return self._attribute(variable)
        register = self._case.places[variable]
        if parameter.aspect:
            return self._shapes[register] if parameter.aspect == "shape" else DType(self._dtype(register))
        return read_only(self._kinds[register].value) if variable.is_constant else variable

    def _attribute(self, variable: Variable) -> Any:
        register, name = self._case.attribute_of(variable)
        return shown_attribute(self._kinds[register], name)

    def _dtype(self, register: int) -> int:
        place = self._case.registers[register]
        if place.parent is None:
            return self._kinds[0].output_type(place.port)
        return self._kinds[place.parent].input_types[place.slot]

    def scene(self, is_trained: bool) -> Scene:
        places = [
            Place(
                register.parent,
                register.slot,
                self._dtype(index),
                self._kinds[index] if register.call else None,
                register.repeats,
                register.is_shared,
                is_literal=isinstance(register.expression, Literal),
                mentioned=register.call.attrs.keys() if register.call else None,
            )
            for index, register in enumerate(self._case.registers)
        ]
        values = [kind.value for kind in self._kinds.values() if kind.value is not None]
        max_bytes = MAX_GROWTH_BYTES + 2 * sum(value.nbytes for value in values)  # a listed value takes more room
        return Scene(places, self._locate, self._attribute, max_bytes, is_trained)

    def _locate(self, expression: Expression) -> tuple[Operand, int] | None:
        """A part of the pattern stands for the tensor that it matched."""
        case = self._case
        if isinstance(expression, Variable) or expression in case.places:
            register = case.place_of(expression)
            return Operand(register, AS_BOUND if register else case.registers[0].port), self._dtype(register)
        node, port = (expression.node, expression.port) if isinstance(expression, Output) else (expression, 0)
        if isinstance(node, Call) and node in case.nodes:
            return Operand(case.nodes[node], port), self._kinds[case.nodes[node]].output_type(port)
        return None
