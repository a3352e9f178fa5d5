"""What each op means to the kernels: the flags of grappler_core/flags.pxd."""

from grappler.schema.messages import Message
from grappler_core.flags import (
    ALIASES,
    COMMUTATIVE,
    CONST,
    CUSTOM_GRADIENT,
    EFFECT,
    FRAME_EDGE,
    GATES,
    IDENTITY,
    IDENTITY_N,
    IN_PLACE,
    MERGE,
    NAMED,
    NEXT_ITERATION,
    NO_OP,
    OPAQUE,
    PASS_THROUGH,
    PURE,
    READS,
    REF_OUTPUT,
    SWITCH,
)


def op_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


PLACEHOLDERS = op_set("Placeholder PlaceholderV2")
INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault"}
REF_VARIABLES = op_set("Variable VariableV2")
VARIABLES = REF_VARIABLES | {"VarHandleOp"}
PARTITIONED_CALLS = op_set("PartitionedCall StatefulPartitionedCall")
IFS = op_set("If StatelessIf")
CASES = op_set("Case StatelessCase")
WHILES = op_set("While StatelessWhile")
FUNCTIONAL_OPS = PARTITIONED_CALLS | IFS | CASES | WHILES
SWITCHES = op_set("Switch RefSwitch")  # those with a predicate
MERGES = op_set("Merge RefMerge")
ENTERS = op_set("Enter RefEnter")
EXITS = op_set("Exit RefExit")
GRADIENT_STOPS = op_set("StopGradient PreventGradient")
RECEIVES = op_set("_Recv _HostRecv")
SENDS = op_set("_Send _HostSend")

# Attributes that say nothing of what a node computes, and go stale when its outputs change.
SIDE_DATA = (b"_output_shapes", b"_handle_dtypes", b"_handle_shapes", b"_handle_data")

ATTRIBUTE_FLAGS = {
    b"_grappler_do_not_remove": NAMED | OPAQUE,
    b"_gradient_op_type": CUSTOM_GRADIENT,
    **dict.fromkeys((b"in_place", b"inplace"), IN_PLACE | EFFECT | OPAQUE),
    # A compiler finds its clusters by these, and reads the control edges among their nodes.
    **dict.fromkeys((b"_tpu_replicate", b"_xla_compile_id", b"_xla_outside_compilation"), EFFECT | OPAQUE),
}

# Ops whose signature does not tell what they do to state.
_STATE = {
    **dict.fromkeys(INPUTS, 0),
    **dict.fromkeys(op_set("VarHandleOp HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 ControlTrigger"), 0),
    **dict.fromkeys(op_set("RefIdentity RefSwitch RefMerge RefEnter RefExit RefNextIteration"), 0),
    **dict.fromkeys(
        REF_VARIABLES
        | op_set("""ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
            IsVariableInitialized LookupTableFindV2 LookupTableSizeV2 LookupTableExportV2 ReadFile MatchingFiles"""),
        READS,
    ),
    # These claim to be stateless, yet each node draws its own random numbers or fills its own cache.
    **dict.fromkeys(
        op_set("""FractionalAvgPool FractionalMaxPool ShuffleDataset ShuffleAndRepeatDataset SamplingDataset
            CacheDataset"""),
        EFFECT,
    ),
    "NoOp": PURE,
}
# Old ops that pass state by string handles, and debug ops that write files, claim to be stateless.
_SECRETLY_STATEFUL = ("TensorArray", "Stack", "Debug", "TPU")

_STRUCTURE = (
    (CONST, op_set("Const")),
    (NO_OP, op_set("NoOp")),
    (IDENTITY | ALIASES, op_set("Identity RefIdentity")),
    (IDENTITY_N | ALIASES, op_set("IdentityN")),
    (PASS_THROUGH | ALIASES, GRADIENT_STOPS | {"AddN"}),
    (COMMUTATIVE, op_set("Add")),
    (GATES | SWITCH | ALIASES, op_set("Switch RefSwitch _SwitchN")),
    (GATES | MERGE | ALIASES, op_set("Merge RefMerge _XlaMerge")),
    (GATES | FRAME_EDGE | ALIASES, ENTERS | EXITS),
    (GATES | FRAME_EDGE | ALIASES | NEXT_ITERATION, op_set("NextIteration RefNextIteration")),
    (GATES | FRAME_EDGE, op_set("ControlTrigger LoopCond")),
    (GATES, RECEIVES | {"Recv"}),
    (
        ALIASES,  # some only when they have nothing to do
        FUNCTIONAL_OPS
        | op_set("""Reshape Squeeze ExpandDims Bitcast Cast Transpose Slice StridedSlice Split SplitV Unpack Pack
            ConcatV2 Tile BroadcastTo Pad PadV2 Sum Prod Min Max Mean Any All PlaceholderWithDefault CheckNumerics
            Print EnsureShape Snapshot GuaranteeConst"""),
    ),
)


def flags_of_op(op_def: Message) -> int:
    op = op_def.name
    flags = _STATE[op] if op in _STATE else EFFECT if _has_effect(op_def) else PURE
    for structure, ops in _STRUCTURE:
        if op in ops:
            flags |= structure
    if op_def.is_commutative:
        flags |= COMMUTATIVE
    if any(output.is_ref for output in op_def.output_arg):
        flags |= REF_OUTPUT
    if "inplace" in op.lower() or op == "_ParallelConcatUpdate":
        flags = flags & ~PURE | IN_PLACE | EFFECT
    return flags


def _has_effect(op_def: Message) -> bool:
    return bool(
        op_def.is_stateful
        or not op_def.output_arg
        or any(argument.is_ref for argument in op_def.input_arg)
        or any(attr.name == "shared_name" for attr in op_def.attr)
        or op_def.name.startswith(_SECRETLY_STATEFUL)
        or "Queue" in op_def.name
    )
