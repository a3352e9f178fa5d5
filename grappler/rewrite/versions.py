"""Whether the TensorFlow that wrote a model had an op that a rewrite would like to use."""

from grappler.rewrite.context import Context

# By GraphDef version: 21 is TensorFlow 1.0, and 24 is 1.3. Rewrites use no other op that is younger than 0.8.
_FIRST_PRODUCER = {"Expm1": 21, "Log1p": 21, "Reciprocal": 21, "IdentityN": 24}


def has_op(context: Context, op: str) -> bool:
    """A producer of 0 tells nothing: tools that freeze or cut graphs drop the version."""
    return not 0 < context.module.graph_header.versions.producer < _FIRST_PRODUCER.get(op, 0)
