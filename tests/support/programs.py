"""Seeded random TensorFlow programs, for checking that an optimized graph keeps its answers.

A program grows step by step from pools of tensors. Three rules make its answers worth comparing:

- No races. One tensor, the token, is ready only once every earlier read and write of a variable is done. Each
  access waits for the token and yields the next, and the last is fetched.
- No branch depends on a float, so a last bit that folding changes stays a last bit.
- Values stay small and finite, because whatever feeds back on itself passes through a sine.
"""

import random
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.function import Defun
from tensorflow.python.ops import control_flow_util

from grappler.verification.runtime import unoptimized_session

v1 = tf.compat.v1

WIDTH = 4
MATRIX = tf.TensorSpec([None, WIDTH])
ROW = tf.TensorSpec([WIDTH])
PREDICATE = tf.TensorSpec([], tf.bool)
N_TOP_LEVEL_STEPS = 10
MAX_BLOCKS = 4  # conds, loops and functions in one program: building them takes most of the time


@dataclass(frozen=True)
class Program:
    graph_def: v1.GraphDef
    fetch: list[str]
    feeds: list[dict[str, np.ndarray]]  # all have the same keys; variables carry over from one to the next
    init_ops: list[str]


def random_program(seed):
    rng = random.Random(seed)
    with tf.Graph().as_default() as graph:
        fetch = _Builder(rng).program()
        init = v1.global_variables_initializer()
    values = np.random.default_rng(seed)
    feeds = [
        {
            "x:0": values.uniform(-1, 1, (batch, WIDTH)).astype(np.float32),
            "y:0": values.uniform(-1, 1, (batch, WIDTH)).astype(np.float32),
            "p:0": np.array(p),
            "n:0": np.array(n, np.int32),
        }
        for batch, p, n in [(3, True, 2), (1, False, 0), (3, False, 1), (1, True, 3)]
    ]
    graph_def = graph.as_graph_def(add_shapes=rng.random() < 0.3)
    return Program(graph_def, sorted({tensor.name for tensor in fetch}), feeds, [init.name])


def run(graph_def, program):
    """For each of the program's feeds, the list of its fetches' values in `graph_def`."""
    with unoptimized_session(graph_def) as session:
        session.run(program.init_ops)
        return [session.run(program.fetch, feed) for feed in program.feeds]


@dataclass
class _Scope:
    """What the next step may use."""

    matrices: list[tf.Tensor]
    rows: list[tf.Tensor]
    predicates: list[tf.Tensor]
    counts: list[tf.Tensor]  # int32 scalars from 0 to 3
    resources: list[tf.Variable]
    refs: list[tf.Variable]
    token: tf.Tensor | None  # a row; None where no variable may be touched

    def inner(self, token, in_function, **added):
        """A block's scope: it sees all of this one and `added`, but a function cannot hold a ref."""
        names = ("matrices", "rows", "predicates", "counts")
        pools = {name: [*getattr(self, name), *added.get(name, ())] for name in names}
        return replace(self, token=token, refs=[] if in_function else self.refs, **pools)

    def forget_outer_graphs(self):
        """v1 control flow knows tensors by name, and would mix up two of one name from different graphs."""
        for pool in (self.matrices, self.rows, self.predicates, self.counts):
            pool[:] = [tensor for tensor in pool if tensor.graph is v1.get_default_graph()] or [tf.identity(pool[-1])]


def _control_flow(v2):
    """TensorFlow's public switch has no effect inside a tf.function, yet old models have v1 control flow there."""
    return mock.patch.object(control_flow_util, "EnableControlFlowV2", lambda graph: v2)


def _shaped(tensor, spec):
    tensor.set_shape(spec.shape)  # adds no node
    return tensor


def _after(dependency, build):
    with tf.control_dependencies([dependency]):
        return build()


class _Builder:
    """Each step takes a scope and returns a new matrix."""

    def __init__(self, rng):
        self.rng = rng
        self.n_blocks_left = MAX_BLOCKS

    def program(self):
        scope = _Scope(
            matrices=[v1.placeholder(tf.float32, MATRIX.shape, name) for name in "xy"],
            rows=[self.constant()],
            predicates=[v1.placeholder(tf.bool, [], "p")],
            counts=[v1.placeholder(tf.int32, [], "n")],
            resources=[v1.Variable(self.constant(), use_resource=True) for _ in range(self.rng.randint(1, 2))],
            refs=[v1.Variable(self.constant(), use_resource=False) for _ in range(self.rng.randint(0, 1))],
            token=self.constant(),
        )
        result = self.steps(scope, N_TOP_LEVEL_STEPS)
        final_state = _after(scope.token, lambda: [self.read(scope, each) for each in scope.resources + scope.refs])
        return [result, *self.rng.sample(scope.matrices[2:], 2), scope.token, *final_state]

    def steps(self, scope, n_steps):
        weights = {self.arithmetic: 3, self.no_op: 3, self.duplicate: 1, self.shape_arithmetic: 1}
        weights |= {self.control_dependency: 1, self.tensor_array: 0.4}
        if scope.token is not None:
            weights[self.access_variable] = 4
        blocks = {self.cond: 1.5, self.switch_case: 0.5, self.while_loop: 1.5, self.call: 3}
        for _ in range(n_steps):
            choices = weights | blocks if self.n_blocks_left else weights
            (step,) = self.rng.choices(list(choices), list(choices.values()))
            self.n_blocks_left -= step in blocks
            scope.matrices.append(_shaped(step(scope), MATRIX))
        return scope.matrices[-1]

    def body(self, scope):
        """A block's results: two matrices, of which the caller may ignore the second, and the token if any."""
        results = [self.steps(scope, self.rng.randint(1, 3)), self.pick(scope.matrices)]
        return results if scope.token is None else [*results, scope.token]

    def finish(self, scope, results):
        first, second, *token = results
        if token:
            scope.token = _shaped(token[0], ROW)
        return first + second if self.chance(0.4) else first

    # Operands

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *builders):
        return self.rng.choice(builders)()

    def pick(self, pool):
        """Mostly the newest, so that most steps reach a fetch."""
        return pool[-1] if self.chance(0.65) else self.rng.choice(pool)

    def constant(self, shape=(WIDTH,)):
        """From few enough values that equal constants are common."""
        start = self.rng.choice([-0.75, 0.25, 0.5])
        return tf.constant(np.linspace(start, -start / 2, np.prod(shape), dtype=np.float32).reshape(shape))

    def row(self, scope):
        return self.one_of(
            lambda: self.pick(scope.rows),
            self.constant,
            lambda: self.constant() * self.constant() + 0.5,
            lambda: tf.reduce_sum(tf.transpose(self.constant((WIDTH, 2))), axis=0),
            lambda: tf.cast(tf.range(WIDTH) - self.count(scope), tf.float32) / WIDTH,
        )

    def predicate(self, scope):
        return self.one_of(
            lambda: self.pick(scope.predicates),
            lambda: tf.logical_not(self.pick(scope.predicates)),
            lambda: tf.constant(self.chance(0.5)),
            lambda: self.count(scope) > 1,
        )

    def count(self, scope):
        return self.one_of(
            lambda: self.pick(scope.counts),
            lambda: tf.constant(self.rng.randint(0, 3)),
            lambda: tf.shape(self.pick(scope.matrices))[0],
            lambda: tf.shape(self.pick(scope.matrices))[1] - 2,
        )

    # Steps without side effects

    def arithmetic(self, scope):
        x, y = self.pick(scope.matrices), self.rng.choice(scope.matrices)
        return self.one_of(
            lambda: x - tf.cos(y),
            lambda: tf.sin(x * y + 1),
            lambda: x + self.row(scope),
            lambda: tf.sin(x) * self.row(scope),
            lambda: tf.add_n([x, y, x]) / 2,
            lambda: tf.nn.bias_add(tf.matmul(x, self.constant((WIDTH, WIDTH))), self.row(scope)),
            lambda: tf.where(self.predicate(scope), x, -y),
            lambda: tf.concat(tf.split(x, 2, axis=1)[::-1], axis=1),
        )

    def no_op(self, scope):
        """The identity, or something that only looks like it."""
        x = self.pick(scope.matrices)
        return self.one_of(
            lambda: tf.identity(tf.identity(x)),
            lambda: tf.identity_n([self.rng.choice(scope.matrices), x])[1],
            lambda: tf.stop_gradient(x),
            lambda: tf.raw_ops.AddN(inputs=[x]),
            lambda: x * self.one_of(lambda: 1.0, lambda: tf.ones([WIDTH]), lambda: tf.ones_like(x)),
            lambda: self.one_of(lambda: 0.0, lambda: tf.zeros([1, WIDTH]), lambda: tf.zeros_like(x)) + x,
            lambda: tf.zeros_like(x) + self.row(scope),
            lambda: tf.negative(tf.negative(x)),
            lambda: tf.reshape(tf.reshape(x, [-1]), [-1, WIDTH]),
            lambda: tf.reshape(x, tf.shape(x)),
            lambda: tf.transpose(x, [0, 1]),
            lambda: tf.transpose(tf.transpose(x)),
            lambda: tf.raw_ops.Cast(x=x, DstT=tf.float32),
            lambda: tf.cast(tf.cast(x, tf.float64), tf.float32),
            lambda: tf.squeeze(tf.expand_dims(x, 0), [0]),
        )

    def duplicate(self, scope):
        x, y = self.pick(scope.matrices), self.rng.choice(scope.matrices)
        op = self.rng.choice([tf.add, tf.subtract, tf.maximum])
        return tf.sin(op(x, y)) + tf.sin(op(x, y) if self.chance(0.5) else op(y, x)) / 2

    def shape_arithmetic(self, scope):
        x = self.pick(scope.matrices)
        return self.one_of(
            lambda: x / tf.cast(tf.shape(x)[0], tf.float32),
            lambda: x + 1 / tf.cast(tf.size(x) + tf.raw_ops.Rank(input=x), tf.float32),
            lambda: x + tf.fill(tf.shape_n([x, self.rng.choice(scope.matrices)])[1], 0.5),
            lambda: x - tf.tile(self.row(scope)[None], [tf.shape(x)[0], 1]),
            lambda: tf.reshape(tf.transpose(x), [tf.reduce_prod(tf.shape(x)) // WIDTH, tf.shape(x)[1]]),
        )

    def control_dependency(self, scope):
        dependency = tf.identity(self.rng.choice(scope.matrices))  # a control edge cannot enter a block
        if self.chance(0.5):
            dependency = tf.group(dependency, self.row(scope) + 1)
        return _after(dependency, lambda: self.one_of(lambda: self.no_op(scope), lambda: self.arithmetic(scope)))

    def tensor_array(self, scope):
        with _control_flow(self.choose_v2(scope)):
            x, y = self.pick(scope.matrices), self.rng.choice(scope.matrices)
            if self.chance(0.3):
                return tf.scan(lambda total, row: tf.sin(total + row), x, self.row(scope))
            array = tf.TensorArray(tf.float32, size=2).write(0, y).write(1, x)
            return array.read(1) if self.chance(0.5) else tf.reduce_mean(array.stack(), axis=0)

    # Variables

    def read(self, scope, variable):
        if any(variable is ref for ref in scope.refs):
            return self.copy(variable._ref())
        return variable.read_value()

    def copy(self, ref):
        """An Identity would share the variable's buffer and see later writes, so these must not become one."""
        return self.one_of(lambda: tf.add(ref, 0.0), lambda: tf.multiply(ref, 1.0), lambda: tf.negative(ref))

    def access_variable(self, scope):
        x = self.pick(scope.matrices)
        access = self.access_ref if scope.refs and self.chance(0.5) else self.access_resource
        scope.token = _shaped(access(scope, tf.reduce_mean(tf.sin(x), axis=0)), ROW)
        scope.rows.append(scope.token)
        return x + scope.token

    def write(self, scope, assign, value):
        """A write that waits for the token, by a control edge or by data alone."""
        return self.one_of(
            lambda: _after(scope.token, lambda: assign(value)),
            lambda: _after(scope.token, lambda: assign(self.constant())),
            lambda: assign(value + tf.sin(scope.token)),
            lambda: assign(tf.identity_n([value, scope.token])[0]),
        )

    def access_ref(self, scope, value):
        ref = self.rng.choice(scope.refs)._ref()
        if self.chance(0.4):
            return _after(scope.token, lambda: self.copy(ref))
        return self.copy(self.write(scope, partial(self.rng.choice([v1.assign, v1.assign_add]), ref), value))

    def access_resource(self, scope, value):
        variable = self.rng.choice(scope.resources)
        assign = partial(self.rng.choice([variable.assign, variable.assign_add]), read_value=False)
        return self.one_of(
            lambda: _after(scope.token, variable.read_value),
            lambda: variable.sparse_read(tf.identity_n([tf.range(WIDTH), scope.token])[0]),
            lambda: _after(self.write(scope, assign, value), variable.read_value),
            lambda: _after(self.write(scope, assign, value), lambda: tf.identity(scope.token)),
            lambda: _after(self.write(scope, assign, value), self.constant),
        )

    # Blocks

    def choose_v2(self, scope):
        if self.chance(0.5):
            return True
        scope.forget_outer_graphs()
        return False

    def lend_token(self, scope, v2):
        """The token as a list of one for a block that may touch variables, else an empty list."""
        # Inside a tf.function, TensorFlow's own ordering of side effects does not understand v1 control flow.
        understood = v2 or not tf.inside_function()
        return [scope.token] if scope.token is not None and understood and self.chance(0.7) else []

    def branches(self, scope, n_branches, v2, select):
        token = self.lend_token(scope, v2)

        def branch():
            return self.body(scope.inner(tf.identity(*token) if token else None, in_function=v2))

        with _control_flow(v2):
            return self.finish(scope, select([branch] * n_branches))

    def cond(self, scope):
        v2 = self.choose_v2(scope)
        predicate = self.predicate(scope)
        return self.branches(scope, 2, v2, lambda branches: tf.cond(predicate, *branches))

    def switch_case(self, scope):
        index = self.count(scope)  # 3 is out of range, which means the last branch
        return self.branches(scope, 3, True, lambda branches: tf.switch_case(index, branches))  # it has no v1 form

    def while_loop(self, scope):
        v2 = self.choose_v2(scope)
        n_trips = self.count(scope)

        def iteration(i, first, second, token=None):
            readable = [second, first] if self.chance(0.5) else [first]
            first, other, *token = self.body(scope.inner(token, in_function=v2, matrices=readable, counts=[i]))
            return [i + 1, tf.sin(first), second if self.chance(0.3) else tf.sin(other), *token]

        start = [tf.constant(0), self.pick(scope.matrices), self.pick(scope.matrices), *self.lend_token(scope, v2)]
        with _control_flow(v2):
            return self.finish(scope, tf.while_loop(lambda i, *_: i < n_trips, iteration, start)[1:])

    def call(self, scope):
        direct, noinline = self.chance(0.3), self.chance(0.25)
        stateful = bool(self.lend_token(scope, v2=True))
        # A call starts after all its arguments, and its results wait for its side effects. So a body may ignore
        # the token, and is ordered all the same. Only a tf.function runs side effects that no result needs.
        ignores_token = stateful and not direct and self.chance(0.3)
        signature = [MATRIX, MATRIX, ROW, PREDICATE, ROW]

        def function(first, second, row, predicate, token):
            for argument, spec in zip((first, second, row, predicate, token), signature, strict=True):
                argument.set_shape(spec.shape)  # a Defun knows only dtypes
            inner = scope.inner(
                (self.constant() if ignores_token else token) if stateful else None,
                in_function=True,
                matrices=[second, first],
                rows=[row],
                predicates=[predicate],
            )
            results = self.body(inner)
            return [*results[:2], token] if ignores_token else results

        if direct:
            callee = Defun(*(spec.dtype for spec in signature), noinline=noinline)(function)
        else:
            attributes = {"_noinline": True} if noinline else None
            callee = tf.function(function, signature, autograph=False, experimental_attributes=attributes)

        def call_once(first):
            arguments = [first, self.rng.choice(scope.matrices), self.row(scope), self.predicate(scope)]
            if stateful and self.chance(0.4):  # ordered by control edges alone
                results = _after(scope.token, lambda: callee(*arguments, self.constant()))
                results = [*results[:2], _after(results[0].op, self.constant)]
            else:
                results = callee(*arguments, scope.token if stateful else self.constant())
            return _shaped(self.finish(scope, results), MATRIX)

        result = call_once(self.pick(scope.matrices))
        return call_once(result) if self.chance(0.3) else result
