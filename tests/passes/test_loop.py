import pytest
import tensorflow as tf

import grappler
from support.graphs import Optimized, check, flag, floats, new_graph, noise, ops, v1

ONLY = {"passes": ["loop"]}
V1_OPS = {"Switch", "RefSwitch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"}
FUNCTIONAL_OPS = {"If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"}


@pytest.fixture
def v1_graph():
    with new_graph(control_flow_v2=False) as graph:
        yield graph


@pytest.fixture
def v2_graph():
    with new_graph() as graph:
        yield graph


def sin_or_cos(predicate, x):
    return tf.cond(predicate, lambda: tf.sin(x), lambda: tf.cos(x))


def repeat(body, x, times):
    return tf.while_loop(lambda i, _: i < times, lambda i, x: (i + 1, body(x)), (0, x))[1]


def fed_count():
    return v1.placeholder(tf.int32, [], "n")


def new_counter():
    return v1.Variable(0.0, use_resource=False, name="counter")


def needs(optimized, name):
    """The ops that fetching this node runs."""
    return {node.op for node in v1.graph_util.extract_sub_graph(optimized.graph_def, [name]).node}


@pytest.mark.usefixtures("v1_graph")
class TestSwitch:
    @pytest.mark.parametrize(("value", "live", "dead"), [(True, "Sin", "Cos"), (False, "Cos", "Sin")])
    def test_dead_branch_goes(self, value, live, dead):
        x = floats()
        optimized = check(sin_or_cos(tf.identity(tf.constant(value)), x), {x: 1.0}, **ONLY)
        assert optimized.ops.keys() & {live, dead, *V1_OPS} == {live}

    def test_nested_and_chained_conds_go_in_one_run(self):
        x = y = floats()
        p = tf.constant(False)
        for _ in range(3):
            y = tf.cond(p, lambda y=y: repeat(tf.exp, y, 3), lambda y=y: sin_or_cos(p, y))
        assert not check(y, {x: 1.0}, **ONLY).ops.keys() & {"Exp", "Sin", *V1_OPS}

    def test_inside_a_loop(self):
        x, n, p = floats(), fed_count(), tf.constant(True)
        optimized = check(repeat(lambda y: sin_or_cos(p, y), x, n), [{x: 1.0, n: 0}, {x: 1.0, n: 3}])
        assert "Cos" not in optimized.ops

    def test_a_constant_result_stays_in_the_branch_around_it(self):
        p, inner = flag(), tf.constant(True)
        y = tf.cond(p, lambda: tf.cond(inner, lambda: 1.0, lambda: 2.0), lambda: 3.0)
        assert check(y, [{p: True}, {p: False}]).ops["Merge"] == 1

    def test_nested_on_the_same_predicate(self):
        x, p = floats(), flag()
        y = tf.cond(p, lambda: sin_or_cos(p, x), lambda: tf.exp(x))
        assert "Cos" not in check(y, [{x: 1.0, p: True}, {x: 1.0, p: False}]).ops

    @pytest.mark.parametrize("make", [tf.constant, lambda value: v1.placeholder_with_default(value, [])])
    def test_a_fed_predicate_is_unknown(self, make):
        x, p = floats(), make(True)
        assert not check(sin_or_cos(p, x), {x: 1.0, p: False}, **ONLY).rules

    @pytest.mark.parametrize("value", [False, True])
    def test_value_index_stays_right(self, value):
        x = floats()
        if_false, if_true = ops.Switch(data=x, pred=value)
        assert not check(ops.Merge(inputs=[if_false + 1, if_true + 2]), {x: 1.0}).ops.keys() & V1_OPS

    def test_a_fetched_merge_keeps_both_ports(self):
        x = floats()
        merged, _ = ops.Merge(inputs=ops.Switch(data=x, pred=True), name="merge")
        assert check(merged, {x: 1.0}, fetch=["merge:0", "merge:1"]).nodes["merge"].op == "IdentityN"

    def test_a_fetched_switch_keeps_its_port(self):
        x = floats()
        _, if_true = ops.Switch(data=x, pred=True, name="switch")
        assert check(if_true, {x: 1.0}, fetch=["switch:1"]).nodes["switch"].op == "Switch"

    def test_a_kept_dead_node_stays_dead(self):
        x = floats()
        if_false, if_true = ops.Switch(data=x, pred=True)
        merged, _ = ops.Merge(inputs=[tf.exp(tf.sin(if_false, "dead")), if_true])
        optimized = check(merged, {x: 1.0}, keep=["dead"])
        assert "Exp" not in optimized.ops
        assert optimized.inputs("dead") == ["Switch"]

    def test_a_feed_revives_a_dead_branch(self):
        fed = tf.sin(ops.Switch(data=1.0, pred=True)[0])
        never, _ = ops.Switch(data=2.0, pred=True)
        assert "Exp" in check(ops.Merge(inputs=[tf.exp(fed), never])[0], {fed: 1.0}).ops

    def test_a_control_trigger_outlives_a_dead_branch(self):
        with tf.control_dependencies([tf.identity(ops.Switch(data=1.0, pred=True)[0])]):
            trigger = ops.ControlTrigger()
        with tf.control_dependencies([trigger]):
            assert "ControlTrigger" in check(tf.constant(2.0), **ONLY).ops

    def test_a_merge_of_three_keeps_its_live_inputs(self):
        x, p = floats(), flag()
        if_false, if_true = ops.Switch(data=x, pred=p)
        merged, _ = ops.Merge(inputs=[ops.Switch(data=x, pred=True)[0], -if_false, if_true], name="merge")
        assert len(check(merged, [{x: 1.0, p: True}, {x: 1.0, p: False}]).inputs("merge")) == 2

    def test_a_merge_ignores_a_dead_control_input(self):
        x = floats()
        if_false, if_true = ops.Switch(data=x, pred=True)
        dead = tf.sin(if_false)
        with tf.control_dependencies([tf.identity(if_false)]):
            merged, _ = ops.Merge(inputs=[dead, if_true])
        assert check(merged, {x: 1.0}, **ONLY).ops.keys() & {"Merge", "Sin"} == {"Merge"}

    def test_an_assignment_follows_its_branch(self):
        counter = new_counter()
        y = tf.cond(tf.constant(True), lambda: v1.assign_add(counter, 1.0), lambda: v1.assign_sub(counter, 1.0))
        assert check(y, init=[counter.initializer]).ops.keys() & {"AssignAdd", "AssignSub", *V1_OPS} == {"AssignAdd"}

    @pytest.mark.parametrize("is_gated", [False, True])
    @pytest.mark.parametrize("use", [tf.sin, lambda y: repeat(lambda z: z + y, 0.0, 2)], ids=["op", "loop"])
    def test_a_side_effect_that_feeds_the_dead_branch_still_happens(self, use, is_gated):
        x, p, counter = floats(), flag(), new_counter()
        update = v1.assign_add(counter, ops.Switch(data=x, pred=p)[1] if is_gated else x)
        y = tf.cond(tf.constant(False), lambda: use(update), lambda: -x)
        optimized = check(y, [{x: 1.0, p: True}, {x: 1.0, p: False}], init=[counter.initializer])
        assert needs(optimized, "out") & {"AssignAdd", "Sin", "Enter"} == {"AssignAdd"}


@pytest.mark.usefixtures("v1_graph")
class TestV1Loop:
    def test_one_that_never_runs_goes(self):
        x = floats()
        assert not check(repeat(tf.sin, x, 0), {x: 1.0}, **ONLY).ops.keys() & {"Sin", *V1_OPS}

    def test_one_that_runs_stays(self):
        x = floats()
        assert not check(repeat(tf.sin, x, 1), {x: 1.0}, **ONLY).rules

    def test_it_stays_in_its_branch(self):
        x, p = floats(), flag()
        y = tf.cond(p, lambda: repeat(tf.sin, x, 0), lambda: -x)
        assert "Sin" not in check(y, [{x: 1.0, p: True}, {x: 1.0, p: False}]).ops

    def test_inside_another(self):
        x, n = floats(), fed_count()
        assert "Sin" not in check(repeat(lambda y: repeat(tf.sin, y, 0) + 1, x, n), {x: 1.0, n: 2}).ops

    def test_a_side_effect_that_feeds_its_body_still_happens(self):
        x, counter = floats(), new_counter()
        update = v1.assign_add(counter, 1.0)
        optimized = check(repeat(lambda y: y * update, x, 0), {x: 1.0}, init=[counter.initializer])
        assert needs(optimized, "out") & {"AssignAdd", "Mul"} == {"AssignAdd"}


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_a_loop_whose_test_has_a_side_effect_stays(control_flow_v2):
    with new_graph(control_flow_v2):
        counter = v1.Variable(0, use_resource=True)

        def test(i):
            with tf.control_dependencies([counter.assign_add(1)]):
                return i < 0

        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(test, lambda i: [i + 1], [0]))):
            assert "Less" in check(counter.read_value(), init=[counter.initializer]).ops


@pytest.mark.usefixtures("v1_graph")
class TestStack:
    def test_pushes_go_with_the_gradient(self):
        x, n = floats(), fed_count()
        y = repeat(tf.sin, x, n)
        (gradient,) = tf.gradients(y, x)
        stack = ops.StackV2(max_size=-1, elem_type=tf.float32)
        pushed = repeat(lambda z: ops.StackPushV2(handle=stack, elem=z), y, n)
        assert check([pushed, gradient], {x: 1.0, n: 2}).ops["StackPushV2"] == 1

    def test_a_kept_stack_is_filled(self):
        stack = ops.StackV2(max_size=-1, elem_type=tf.float32, name="stack")
        assert "StackPushV2" in check(ops.StackPushV2(handle=stack, elem=1.0), keep=["stack"]).ops


@pytest.mark.usefixtures("v2_graph")
class TestFunctional:
    @pytest.mark.parametrize(("value", "live"), [(True, "Sin"), (False, "Cos")])
    def test_if_becomes_its_branch(self, value, live):
        x = floats()
        optimized = check(sin_or_cos(tf.constant(value), x), {x: 1.0})
        assert optimized.ops.keys() & {"Sin", "Cos", "PartitionedCall", *FUNCTIONAL_OPS} == {live}

    @pytest.mark.parametrize(("index", "live"), [(0, "Sin"), (1, "Cos"), (-2, "Exp"), (7, "Exp")])
    def test_case_becomes_its_branch(self, index, live):
        x = floats()
        y = tf.switch_case(tf.identity(index), [lambda f=f: f(x) for f in (tf.sin, tf.cos, tf.exp)])
        assert check(y, {x: 1.0}).ops.keys() & {"Sin", "Cos", "Exp", *FUNCTIONAL_OPS} == {live}

    def test_a_branch_keeps_its_side_effect_in_a_body(self):
        counter = v1.Variable(0.0, use_resource=True)

        @tf.function(autograph=False)
        def step():
            tf.cond(tf.constant(True), lambda: counter.assign_add(1.0), lambda: counter.assign_sub(1.0))
            return counter.read_value()

        assert check(step(), init=[counter.initializer], **ONLY).rules["call_taken_branch"]

    def test_an_unknown_if_stays(self):
        x, p = floats(), flag()
        assert not check(sin_or_cos(p, x), {x: 1.0, p: True}, **ONLY).rules

    @pytest.mark.parametrize("times", [0, 1])
    def test_while_goes_if_it_never_runs(self, times):
        x = floats()
        assert check(repeat(tf.sin, x, times), {x: 1.0}).ops["Sin"] == times


@pytest.mark.usefixtures("v2_graph")
class TestLoopVariables:
    @staticmethod
    def loop(step):
        x, n = floats([2]), fed_count()
        _, *outputs = tf.while_loop(lambda i, *_: i < n, lambda i, *xs: (i + 1, *step(*xs)), (0, x, x, x), name="loop")
        return outputs, {x: noise(2), n: 3}

    def test_an_unread_one_goes_and_one_that_feeds_a_read_one_stays(self):
        (_, _, c), feed = self.loop(lambda a, b, c: (tf.sin(a), tf.cos(b), b + c))
        optimized = check(c, feed)
        assert optimized.ops.keys() & {"Sin", "Cos"} == {"Cos"}
        assert optimized.nodes["loop"].attr["T"].list.type[:4] == [tf.int32] * 3 + [tf.float32]

    def test_the_lists_of_a_gradient_go(self):
        (a, _, _), feed = self.loop(lambda a, b, c: (tf.sin(a), b, c))
        tf.gradients(a, next(iter(feed)))
        assert "TensorListPushBack" not in check(a, feed).ops

    def test_one_that_feeds_a_side_effect_stays(self):
        total = v1.Variable([0.0, 0.0], use_resource=True)

        def step(a, b, c):
            total.assign_add(b)
            return a, tf.sin(b), tf.cos(c)

        (a, _, _), feed = self.loop(step)
        with tf.control_dependencies([a]):
            optimized = check(total.read_value(), feed, init=[total.initializer])
        assert optimized.ops.keys() & {"Sin", "Cos"} == {"Sin"}

    def test_a_variable_stays_that_reaches_a_read_one_over_several_iterations(self):
        (a, _, _), feed = self.loop(lambda a, b, c: (b, c, tf.sin(c)))
        assert "Sin" in check(a, feed).ops

    def test_a_kept_loop_keeps_its_ports(self):
        (a, _, _), feed = self.loop(lambda a, b, c: (a, b, tf.sin(c)))
        assert "Sin" in check(a, feed, keep=["loop"]).ops

    def test_a_seeded_stream_is_not_copied(self):
        (a, _, _), feed = self.loop(lambda a, b, c: (a + tf.random.uniform([2], seed=1), b, tf.sin(c)))
        assert "Sin" in check(a, feed).ops


def test_a_trainable_model_keeps_its_gradients(tmp_path):
    model = tf.Module()
    model.weights = a, b, c = [tf.Variable(1.0) for _ in range(3)]

    @tf.function(input_signature=[], autograph=False)
    def f():
        y = tf.cond(tf.constant(True), lambda: a * 2, lambda: a * b)
        y = sin_or_cos(tf.constant(False), repeat(lambda z: z * c, y, 0))
        return repeat(tf.sin, y, 2)

    def gradients(path):
        loaded = tf.saved_model.load(str(path))
        with tf.GradientTape() as tape:
            y = loaded.f()
        return [float(gradient) for gradient in tape.gradient(y, list(loaded.weights))]

    model.f = f
    tf.saved_model.save(model, str(tmp_path / "in"))
    result = grappler.optimize(tmp_path / "in")
    result.save(tmp_path / "out")
    assert any("call_taken_branch" in run["rules"] for run in result.report["passes"])
    assert gradients(tmp_path / "out") == pytest.approx(gradients(tmp_path / "in"))


def test_without_fetches_every_node_stays(v1_graph):
    sin_or_cos(tf.constant(True), repeat(tf.sin, floats(), 0))
    optimized = Optimized(grappler.optimize(v1_graph.as_graph_def(), **ONLY))
    assert optimized.nodes.keys() == {op.name for op in v1_graph.get_operations()}
