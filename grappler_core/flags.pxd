cpdef enum:
    # What a node does to state. One with none of the three makes a handle, or is an input.
    PURE = 1 << 0  # its outputs depend on its inputs alone
    READS = 1 << 1  # reads state and changes none
    EFFECT = 1 << 2  # running it may be observable: a write, a random draw, a check, an unknown op

    # Control flow.
    GATES = 1 << 3  # what follows may be dead, or run in another frame
    SWITCH = 1 << 4
    MERGE = 1 << 5
    NEXT_ITERATION = 1 << 6
    FRAME_EDGE = 1 << 7  # ends a frame, or deadness: Enter, Exit, NextIteration, ControlTrigger

    # Ops that kernels rewrite, or must step around.
    CONST = 1 << 8
    NO_OP = 1 << 9
    IDENTITY = 1 << 10
    IDENTITY_N = 1 << 11
    PASS_THROUGH = 1 << 12  # gives back its input if it has just one
    COMMUTATIVE = 1 << 13
    REF_OUTPUT = 1 << 14
    ALIASES = 1 << 15  # an output may share an input's buffer
    IN_PLACE = 1 << 16  # overwrites an input's buffer
    DIRECT_CALL = 1 << 17
    ARGUMENT = 1 << 18  # of a function body
    RESULT = 1 << 19  # of a function body: one data input, or control inputs alone

    # Read off a node's attributes.
    NAMES_FUNCTION = 1 << 20
    PARAMETRIZED = 1 << 21  # an attribute is a placeholder
    COLOCATED = 1 << 22
    CUSTOM_GRADIENT = 1 << 23

    # A node's role in its graph. It stays with the node when its op is replaced.
    FETCHABLE = 1 << 24  # keeps its name and value, though its consumers may bypass it
    NAMED = 1 << 25  # keeps its name, value and consumers
    FED = 1 << 26  # a run may override its value
    OPAQUE = 1 << 27  # stays as it is for as long as anything needs it
    FIRST_OUTPUT_ONLY = 1 << 28  # of a NAMED node, no other output is named
    ROLES = 31 << 24

    INTACT = 1 << 29  # its bytes in the input still describe it
