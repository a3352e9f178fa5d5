"""The compiled core: a graph's bytes to arrays and back, and all work that is per node or per edge.

Internal. It knows the wire format and flag bits, but no protobuf class, no file and no op.
"""

from importlib.util import find_spec

if find_spec("grappler_core.graph") is None:
    raise ImportError(
        f"grappler's compiled core is not built in {__path__[0]}. Run `pip install -e .` in this checkout, "
        "or leave its folder, which hides an installed copy."
    )
