"""Runs compiled patterns over a graph. Python is called only for a replacement that was not seen before."""

cimport cython
from libc.math cimport copysign
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from grappler_core.catalog cimport Catalog, op_of
from grappler_core.constants cimport Small, first_element, read_small
from grappler_core.edit cimport Edit, input_of, kind_id_in, kind_in
from grappler_core.flags cimport CONST
from grappler_core.graph cimport Graph, first_control, is_constant
from grappler_core.sieve cimport NO_PART, Sieve
from grappler_core.splice cimport ALLOWED, Site, Template, check_node, check_site, splice
from grappler_core.types cimport NONE, Tensor, edge_t, node_t

# The steps of a pattern. Each has a register r, a number n and an operand.
cpdef enum:
    OP  # r is output n of one of the operand's ops
    LOAD  # r's node has as many inputs as the operand says; they go in the registers from n on
    LOAD_EITHER  # likewise for two, and after a failure the other way round, unless the operand is the node's dtype
    SAME  # r and n hold one tensor
    SAME_NODE  # r and n hold outputs of one node, and r's is the operand
    READS  # some input of r's node comes from one of the operand's ops
    CONSTANT  # r is a constant whose value is known
    LITERAL  # each element of r is one number, within the operand's (low, high, sign) for its dtype
    ARRAY  # r is a constant of the operand's (shape, nested lists)
    ATTRIBUTE  # r's node has the operand's (name, value)
    SAME_ATTRIBUTE  # the operand names an attribute of r's node, and an equal one of n's
    GUARD  # r's node may be rewritten
    DTYPE  # r has one of the operand's dtypes
    COMPUTED  # r is no Const
    UNSHARED  # r's node has one consumer
    NO_BROADCAST  # r would leave the shape of one of the operand's registers as it is
    RANK  # r has one of the operand's ranks
    SAME_SHAPE  # r and n have one shape in every run
    ACCEPT  # the operand lists the registers whose kinds, and whose shapes, decide the replacement
    VISIT  # Python looks at the root

cdef enum:
    MAX_REWRITES_PER_NODE = 8  # in one run, with those of the nodes that they add

cdef struct Step:
    int32_t code
    int32_t register
    int32_t number

cdef struct Register:
    node_t node
    int32_t port
    node_t consumer
    int32_t slot


@cython.final
cdef class Pattern:
    """`steps` are (step, r, n, operand), and end with ACCEPT or VISIT. Register 0 holds output `port` of the root.

    The steps run only on a node that fits the outline: see sieve.pyx. `owner` is handed back to Python.
    """

    cdef vector[Step] steps
    cdef list operands
    cdef int32_t n_registers
    cdef int32_t port
    cdef readonly tuple outline
    cdef readonly object owner

    def __init__(self, owner, tuple outline not None, int port, list steps, int n_registers):
        for code, register, number, operand in steps:
            last = number + operand - 1 if code == LOAD else number + 1 if code == LOAD_EITHER else 0
            other = number if code in (SAME, SAME_NODE, SAME_ATTRIBUTE, SAME_SHAPE) else 0
            if min(register, number) < 0 or max(register, last, other) >= n_registers:
                raise IndexError("a step names a register that the pattern lacks")
            self.steps.push_back(Step(code, register, number))
        if self.steps.empty() or self.steps.back().code < ACCEPT:
            raise ValueError("a pattern ends with ACCEPT or VISIT")
        self.owner, self.outline, self.port = owner, outline, port
        self.operands, self.n_registers = [step[3] for step in steps], n_registers


cdef class Matcher:
    """Runs the patterns of a sieve, in their order, on the graphs of one catalog.

    A subclass supplies `make_template` and `visit`. `uniform_ops` maps each op whose elements are all one number to
    that number, and `filling_ops` each op that repeats an input to that input's slot.
    """

    cdef Catalog catalog
    cdef Sieve sieve
    cdef vector[int32_t] rows  # the sieve's, by op; NONE for one that no pattern has
    cdef dict uniform_ops
    cdef dict filling_ops
    cdef vector[int32_t] states  # the sieve's, by node; NONE until it is worked out
    cdef dict templates
    cdef dict first_elements  # by kind
    cdef dict is_uniform  # by kind
    cdef vector[Register] registers
    cdef vector[int32_t] choices  # the LOAD_EITHER steps that have their other order left

    def __init__(self, Catalog catalog not None, Sieve sieve not None, dict uniform_ops, dict filling_ops):
        self.catalog, self.sieve, self.uniform_ops, self.filling_ops = catalog, sieve, uniform_ops, filling_ops
        self.templates, self.first_elements, self.is_uniform = {}, {}, {}

    def make_template(self, owner, kinds, shapes):
        """A Template for the pattern of this owner, or anything else to say why there is none."""
        raise NotImplementedError

    def visit(self, owner, edit, node):
        """A Site, or anything else to say why there is none."""
        raise NotImplementedError

    # Which patterns to try.

    def may_match(self, Graph graph not None):
        """Whether it is worth making an Edit."""
        cdef node_t node
        cdef edge_t edge
        cdef int32_t row
        cdef int32_t[2] inputs
        self._check_catalog(graph.catalog)
        self.states.assign(graph.n_nodes, NO_PART)
        for node in range(graph.n_nodes):
            row = self._row_of(graph.payloads[node])
            if row != NONE:
                inputs[0] = inputs[1] = NO_PART
                for edge in range(graph.indptr[node], min(graph.indptr[node] + 2, first_control(graph, node))):
                    inputs[edge - graph.indptr[node]] = self.states[graph.producers[edge]]
                self.states[node] = self.sieve.state_of(row, inputs[0], inputs[1])
                if <list> self.sieve.candidates[self.states[node]]:
                    return True
        return False

    cdef inline int32_t _row_of(self, int32_t payload) except -2:
        cdef size_t op = op_of(self.catalog, payload)
        while self.rows.size() <= op:
            self.rows.push_back(self.sieve.row_numbers.get(self.catalog.op_names[self.rows.size()], NONE))
        return self.rows[op]

    cdef list _candidates(self, Edit edit, node_t node):
        # For the node as it is now. Recurses only into producers that the edit has added.
        cdef int32_t slot, row = self._row_of(edit.nodes[node].payload)
        cdef int32_t[2] inputs = [NO_PART, NO_PART]
        cdef node_t producer
        self.states.resize(edit.nodes.size(), NONE)
        self.states[node] = NO_PART
        if not edit.nodes[node].dropped and row != NONE:
            for slot in range(min(2, edit.nodes[node].n_inputs)):
                producer = input_of(edit, node, slot).node
                if self.states[producer] == NONE and producer >= edit.graph.n_nodes:
                    self._candidates(edit, producer)
                inputs[slot] = max(self.states[producer], NO_PART)
            self.states[node] = self.sieve.state_of(row, inputs[0], inputs[1])
        return self.sieve.candidates[self.states[node]]

    cdef int _check_catalog(self, Catalog catalog) except -1:
        if catalog is not self.catalog:
            raise ValueError("the graph is of another model")
        return 0

    # The loop.

    def run(self, Edit edit not None, Py_ssize_t budget):
        """Rewrite what matches, producers first, `budget` times at most. Returns (owner, site) for each rewrite.

        A rewritten node and its new producers are tried again at once. Its consumers come later anyway.
        """
        cdef list done = []
        cdef vector[node_t] pending
        cdef node_t start, node, added
        cdef Py_ssize_t limit, n_nodes
        self._check_catalog(edit.catalog)
        self.states.assign(edit.nodes.size(), NONE)
        for start in range(<node_t> edit.nodes.size()):
            if not self._candidates(edit, start):
                continue
            pending.assign(1, start)
            limit = min(budget, len(done) + MAX_REWRITES_PER_NODE)
            while not pending.empty() and len(done) < limit:
                node, n_nodes = pending.back(), edit.nodes.size()
                if not self._rewrite(edit, node, done):
                    pending.pop_back()
                for added in reversed(range(n_nodes, <node_t> edit.nodes.size())):
                    pending.push_back(added)
        return done

    cdef bint _rewrite(self, Edit edit, node_t node, list done) except -1:
        cdef Pattern pattern
        for pattern in self._candidates(edit, node):
            site = self._match(edit, pattern, node, None)
            if site is not None:
                splice(edit, site)
                done.append((pattern.owner, site))
                return True
        return False

    def probe(self, Edit edit not None, Pattern pattern not None, node_t node):
        """None if the pattern would rewrite the node. Else the attempt that got furthest: (step, tensors, reason)."""
        cdef list misses = []
        self._check_catalog(edit.catalog)
        if self._match(edit, pattern, edit.check(node), misses) is not None:
            return None
        furthest = max([miss[0] for miss in misses])
        return [miss for miss in misses if miss[0] == furthest][0]

    cdef Site _match(self, Edit edit, Pattern pattern, node_t root, list misses):
        cdef int32_t index = 0, first
        cdef Step step
        cdef Register swapped
        cdef bint holds
        self.registers.assign(pattern.n_registers, Register(root, pattern.port, root, NONE))
        self.choices.clear()
        while True:
            step, outcome = pattern.steps[index], None
            if step.code == GUARD:
                outcome = check_node(edit, root, self.registers[step.register].node)
                holds = outcome == ALLOWED
            elif step.code < ACCEPT:
                holds = self._holds(edit, index, step, pattern.operands[index])
            else:
                outcome, holds = self._find_site(edit, pattern, step.code, pattern.operands[index]), False
                if isinstance(outcome, Site):
                    site, outcome = outcome, check_site(edit, outcome)
                    if outcome == ALLOWED:
                        return site
            if not holds:
                if misses is not None:
                    misses.append((index, self._tensors(), outcome))
                if self.choices.empty():
                    return None
                index = self.choices.back()
                self.choices.pop_back()
                first = pattern.steps[index].number
                swapped = self.registers[first]
                self.registers[first] = self.registers[first + 1]
                self.registers[first + 1] = swapped
            index += 1

    cdef object _find_site(self, Edit edit, Pattern pattern, int32_t code, operand):
        cdef int32_t register
        if code == VISIT:
            return self.visit(pattern.owner, edit, self.registers[0].node)
        by_kind, by_shape = operand
        kinds = tuple([kind_in(edit, self.registers.at(register).node) for register in by_kind])
        shapes = tuple([_numbers_in(self._shape(edit, register)) for register in by_shape])
        key = pattern, kinds, shapes
        if key not in self.templates:
            self.templates[key] = self.make_template(pattern.owner, kinds, shapes)
        if not isinstance(template := self.templates[key], Template):
            return template
        return Site(template, self._tensors(), [(held.consumer, held.slot) for held in self.registers])

    cdef list _tensors(self):
        return [(held.node, held.port) for held in self.registers]

    # The steps.

    cdef bint _holds(self, Edit edit, int32_t index, Step step, operand) except -1:
        cdef Register held = self.registers[step.register], other
        cdef int32_t register
        if step.code == OP:
            op = self.catalog.op_name(edit.nodes[held.node].payload)
            return held.port == step.number and op in <frozenset?> operand
        if step.code == LOAD:
            return self._load(edit, held.node, step.number, operand)
        if step.code == LOAD_EITHER:
            if not self._load(edit, held.node, step.number, 2):
                return False
            if not _is_same(self.registers[step.number], self.registers[step.number + 1]):
                if operand is None or edit.dtype((held.node, 0)) != operand:
                    self.choices.push_back(index)
            return True
        if step.code == SAME:
            return _is_same(held, self.registers[step.number])
        if step.code == SAME_NODE:
            return held.node == self.registers[step.number].node and held.port == operand
        if step.code == READS:
            return edit.reads_op(held.node, operand)
        if step.code == CONSTANT:
            return _has_value(edit, held)
        if step.code == LITERAL:
            return self._is_literal(edit, held, operand)
        if step.code == ARRAY:
            value = _value_of(edit, held)
            return value is not None and value.shape == operand[0] and _is_same_value(value.tolist(), operand[1])
        if step.code == ATTRIBUTE:
            return _is_same_value(kind_in(edit, held.node).attrs.get(operand[0]), operand[1])
        if step.code == SAME_ATTRIBUTE:
            other = self.registers[step.number]
            value = kind_in(edit, other.node).attrs.get(operand[1])
            return _is_same_value(kind_in(edit, held.node).attrs.get(operand[0]), value)
        if step.code == DTYPE:
            kind = kind_in(edit, held.consumer)
            types, position = (kind.output_types, held.port) if held.slot == NONE else (kind.input_types, held.slot)
            return position < len(types) and types[position] in operand
        if step.code == COMPUTED:
            return not edit.nodes[held.node].flags & CONST
        if step.code == UNSHARED:
            return edit.is_private(held.node)
        shape = self._shape(edit, step.register)
        if step.code == NO_BROADCAST:
            return shape == () or any([_fits_within(shape, self._shape(edit, register)) for register in operand])
        if step.code == RANK:
            return shape is not None and len(shape) in operand
        return shape is not None and None not in shape and shape == self._shape(edit, step.number)

    cdef bint _load(self, Edit edit, node_t node, int32_t first, int32_t n_inputs) except -1:
        cdef int32_t slot
        cdef Tensor source
        if edit.nodes[node].n_inputs != n_inputs:
            return False
        for slot in range(n_inputs):
            source = input_of(edit, node, slot)
            self.registers[first + slot] = Register(source.node, source.port, node, slot)
        return True

    cdef tuple _shape(self, Edit edit, int32_t register):
        cdef Register held = self.registers.at(register)
        return edit.fact((held.node, held.port)).shape

    cdef bint _is_literal(self, Edit edit, Register held, dict bounds_by_dtype) except -1:
        cdef Tensor source
        cdef Small small
        if edit.nodes[held.node].flags & CONST and read_small(self.catalog, kind_id_in(edit, held.node), &small):
            bounds = bounds_by_dtype.get(small.dtype)
            if bounds is None or not _is_within(first_element(&small), bounds):  # most are spared being decoded
                return False
        op = self.catalog.op_name(edit.nodes[held.node].payload)
        if held.port or not (op in self.uniform_ops or op in self.filling_ops or edit.nodes[held.node].flags & CONST):
            return False
        if not edit.rewritable(held.node) or (bounds := bounds_by_dtype.get(edit.dtype((held.node, 0)))) is None:
            return False
        if op in self.uniform_ops:
            return _is_within(self.uniform_ops[op], bounds)
        if op in self.filling_ops:
            source = input_of(edit, held.node, min(self.filling_ops[op], edit.nodes[held.node].n_inputs - 1))
            held.node, held.port = source.node, source.port
        value = _value_of(edit, held)
        if value is None or not value.size or value.dtype.kind in "cO":
            return False
        kind = kind_id_in(edit, held.node)
        if kind not in self.first_elements:
            self.first_elements[kind] = value.item(0)
        if not _is_within(self.first_elements[kind], bounds):  # which spares reading most weights
            return False
        if kind not in self.is_uniform:
            bits = value.view(f"u{value.itemsize}")
            self.is_uniform[kind] = value.size == 1 or not any(value.strides) or (bits == bits.item(0)).all()
        return self.is_uniform[kind]


cdef bint _is_same_value(a, b) except -1:
    # As ==, but 0.0 is not -0.0.
    if a != b:
        return False
    if isinstance(a, (tuple, list)):
        return all([_is_same_value(first, second) for first, second in zip(a, b)])
    return not isinstance(a, float) or a != 0 or copysign(1, a) == copysign(1, b)


cdef inline bint _is_same(Register a, Register b) noexcept:
    return a.node == b.node and a.port == b.port


cdef object _value_of(Edit edit, Register held):
    return kind_in(edit, held.node).value if held.port == 0 and is_constant(edit.nodes[held.node].flags) else None


cdef bint _has_value(Edit edit, Register held) except -1:
    cdef Small small
    if held.port or not is_constant(edit.nodes[held.node].flags):
        return False
    return read_small(edit.catalog, kind_id_in(edit, held.node), &small) or _value_of(edit, held) is not None


cdef bint _is_within(number, tuple bounds) except -1:
    low, high, sign = bounds
    return low <= number <= high and (not sign or copysign(1, number) == sign)


cdef bint _fits_within(tuple own, tuple other) except -1:
    if own is None or other is None or len(other) < len(own):
        return False
    return all([a == 1 or (a is not None and a == b) for a, b in zip(own, other[len(other) - len(own):])])


cdef tuple _numbers_in(tuple shape):
    # Without symbols, so that tensors that differ in nothing else share a template.
    return None if shape is None else tuple([size if isinstance(size, int) else None for size in shape])
