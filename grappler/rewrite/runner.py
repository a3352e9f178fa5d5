"""Runs a set of rules as a pass: the core matches and guards, and comes here for what a rule answers."""

import sys
import traceback
from collections.abc import Callable
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from grappler.errors import GrapplerError, InputError, PassError, RuleError
from grappler.graph.core import Edit, Graph
from grappler.graph.kinds import Kind
from grappler.rewrite.bindings import Bindings, deciding_registers
from grappler.rewrite.context import Context
from grappler.rewrite.declarations import signature_of
from grappler.rewrite.misses import describe_miss
from grappler.rewrite.patterns import FILLING_OPS, UNIFORM_OPS, Case, Step
from grappler.rewrite.replacements import Unavailable
from grappler.rewrite.rule_set import Decline, Rule, RuleSet, blaming_rule, rules_of
from grappler.rewrite.scene import Scene
from grappler.rewrite.templates import make_template
from grappler.rewrite.values import PlainShape
from grappler.rewrite.views import Node, Tensor
from grappler.rewrite.visits import Neighbourhood, Visit, find_bypassed, tensors_in
from grappler.schema.messages import Message
from grappler_core import match
from grappler_core.sieve import Sieve
from grappler_core.splice import ALLOWED, Site, Template, check_node

# Rules that go on for longer undo each other, or match what they write. Those that write more would fill the memory.
MAX_REWRITES = 1000
MAX_REWRITES_PER_NODE = 16  # of the model, in all rounds together


class _Owner(NamedTuple):
    name: str
    rule: Rule
    case: Case


class RulePass:
    """A pass made of the rules that the set has now. A fault in those of `is_ours` is a bug, and no bad input."""

    def __init__(self, rule_set: RuleSet, is_ours: bool = True) -> None:
        self.name, self.rule_set, self.is_ours = rule_set.name, rule_set, is_ours

    @cached_property
    def patterns(self) -> list[match.Pattern]:
        return [_pattern(rule, case) for rule in rules_of(self.rule_set) for case in rule.cases]

    @cached_property
    def sieve(self) -> Sieve:
        return _sieve_of(self.patterns)

    @cached_property
    def exact_sieve(self) -> Sieve:
        return _sieve_of([pattern for pattern in self.patterns if pattern.owner.rule.is_exact])

    @cached_property
    def declared_ops(self) -> list[Message]:
        ops = {call.op for rule in rules_of(self.rule_set) for case in rule.cases for call in (case.root, *case.nodes)}
        return [signature_of(op).op_def for op in ops if op.declaration]

    def run(self, graph: Graph, context: Context) -> Graph:
        if not self.may_apply(graph, context):
            return graph
        self.apply(edit := context.edit(graph), context)
        return edit.commit()

    def may_apply(self, graph: Graph, context: Context) -> bool:
        return self._matcher(context).may_match(graph) or bool(context.trace.subjects(graph))

    def apply(self, edit: Edit, context: Context) -> list[Site]:
        """For a pass that does more in the same edit. Returns where the rules rewrote."""
        matcher, trace = self._matcher(context), context.trace
        if done := matcher.run(edit, matcher.budget):
            trace.hits.update(names := list(map(itemgetter(0), map(itemgetter(0), done))))
            matcher.budget -= len(done)
            if not matcher.budget:
                listed = ", ".join(dict.fromkeys(names))
                trace.give_up(f"stopped the rules {listed} of {self.name}, which go on rewriting for ever")
        for node in trace.subjects(edit):
            self._report(edit, context, node, done)
        return list(map(itemgetter(1), done))

    def _matcher(self, context: Context) -> "_Matcher":
        matchers = context.cache(_Matchers)
        if self not in matchers:
            matchers[self] = _Matcher(self, context)
        return matchers[self]

    def _report(self, edit: Edit, context: Context, node: int, done: list[tuple[_Owner, Site]]) -> None:
        is_rewritten = False
        for owner, site in done:
            if (root := site.root) == node or (node in site.bypassed and edit.is_dropped(node)):
                heir = edit.stand_in(root) if edit.is_dropped(root) else root
                context.trace.changed(edit, node, f"is rewritten by {owner.name}", heir)
                is_rewritten = True
        if not is_rewritten and not edit.is_dropped(node):
            for name, reason in self._misses(edit, context, node).items():
                context.trace.stays(edit, node, reason, despite=name)

    def _misses(self, edit: Edit, context: Context, node: int) -> dict[str, str]:
        """For each rule, what stopped the attempt that got furthest. Of our many, only those that nearly matched."""
        found: dict[str, tuple[float, str]] = {}
        for pattern in self.patterns:
            name, rule, case = pattern.owner
            if edit.op(node) not in case.root.op.names:
                continue
            if (miss := self._matcher(context).probe(edit, pattern, node)) is None:
                if not (rule.is_exact or context.aggressive):
                    found[name] = 2, "it may change rounding, NaNs or signed zeros (see --aggressive)"
            elif not self.is_ours or _nearly_matched(case, miss[0], miss[2]):
                attempt = miss[0] / len(case.steps), describe_miss(edit, case, *miss)
                found[name] = max(found.get(name, attempt), attempt, key=itemgetter(0))
        return {name: reason for name, (_, reason) in found.items()}


def pass_of(rule_set: RuleSet) -> RulePass:
    """For a user's set, which is compiled once for all models, unless it gains rules."""
    return _compiled(rule_set, len(rules_of(rule_set)))


@lru_cache(maxsize=32)
def _compiled(rule_set: RuleSet, _n_rules: int) -> RulePass:
    return RulePass(rule_set, is_ours=False)


def _nearly_matched(case: Case, index: int, outcome: Any) -> bool:
    return outcome is not None or (index < len(case.steps) and case.steps[index].code >= match.UNSHARED)


def _pattern(rule: Rule, case: Case) -> match.Pattern:
    last = Step(match.VISIT, 0) if rule.is_visitor else Step(match.ACCEPT, 0, 0, deciding_registers(rule, case))
    owner, port = _Owner(rule.name, rule, case), case.registers[0].port
    return match.Pattern(owner, case.outline(), port, [*case.steps, last], len(case.registers))


def _sieve_of(patterns: list[match.Pattern]) -> Sieve:
    return Sieve(patterns, [pattern.outline for pattern in patterns])


class _Matcher(match.Matcher):
    def __init__(self, rules: RulePass, context: Context) -> None:
        sieve = rules.sieve if context.aggressive else rules.exact_sieve
        super().__init__(context.module.catalog, sieve, UNIFORM_OPS, FILLING_OPS)
        self._rules, self._module = rules, context.module
        self._answers: dict[tuple[object, ...], Any] = {}
        n_nodes = max(context.module.n_nodes_read, context.module.top.graph.n_nodes)
        self.budget = sys.maxsize if rules.is_ours else MAX_REWRITES + MAX_REWRITES_PER_NODE * n_nodes

    def make_template(self, owner: _Owner, kinds: tuple[Kind, ...], shapes: tuple[PlainShape, ...]) -> object:
        try:
            bindings, answer = Bindings(owner.rule, owner.case, kinds, shapes), owner.rule.answer
            if callable(answer):
                if (question := bindings.question) not in self._answers:
                    self._answers[question] = _ask(answer, **bindings.arguments)
                answer = self._answers[question]
            if answer is None or isinstance(answer, Decline):
                return answer
            return self._template(bindings.scene(self._module.differentiable), answer, takes_all_outputs=False)
        except (InputError, RecursionError) as error:
            self._blame(owner.rule, error)

    def visit(self, owner: _Owner, edit: Edit, node: int) -> object:
        assert callable(owner.rule.answer)
        try:
            answer = _ask(owner.rule.answer, Node(visit := Visit(edit), node))
            if answer is None or isinstance(answer, Decline):
                return answer
            if isinstance(answer, Tensor) and answer._id == (node, 0):
                return None
            around = Neighbourhood(edit, node, edit.dtype((node, 0)), [visit])
            around.take_in(find_bypassed(visit, node, {tensor._id[0] for tensor in tensors_in(answer)}))
            for inner in around.inner_nodes:
                if (refusal := check_node(edit, node, inner)) != ALLOWED:
                    return refusal
            template = self._template(
                around.scene(around.budget, self._module.differentiable), answer, takes_all_outputs=True
            )
            return Site(template, around.tensors, around.uses) if isinstance(template, Template) else template
        except (InputError, RecursionError) as error:
            self._blame(owner.rule, error)

    def _template(self, scene: Scene, answer: Any, takes_all_outputs: bool) -> Template | Decline:
        try:
            if not scene.is_well_typed:
                raise Unavailable("an input in the match is not of the type that its node takes")
            return make_template(self._module, scene, answer, takes_all_outputs)
        except Unavailable as reason:
            return Decline(str(reason))

    def _blame(self, rule: Rule, error: Exception) -> NoReturn:
        try:
            with blaming_rule(self._rules.rule_set, rule.name):
                raise error
        except RuleError as blamed:
            if self._rules.is_ours:
                raise PassError(str(blamed)) from blamed
            raise


class _Matchers(dict[RulePass, _Matcher]):
    """They keep the templates of one model."""


def _ask(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    try:
        answer = function(*arguments, **named)
    except (GrapplerError, MemoryError):
        raise
    except Exception as error:
        own_frames = traceback.extract_tb(error.__traceback__)[1:2]
        where = "".join(f", at line {frame.lineno} of {Path(frame.filename).name}" for frame in own_frames)
        raise InputError(f"its function raised {type(error).__name__}: {error}{where}") from error
    # As from `fits and x * 2`. It would pass for a constant.
    if isinstance(answer, bool | np.bool_) or (isinstance(answer, list | tuple) and not answer):
        raise InputError(f"its function returned {answer}; return None to do nothing, or a numpy array for a constant")
    return answer
