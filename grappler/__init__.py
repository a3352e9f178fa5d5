"""Prune, inline, fold and freeze TensorFlow graphs, without TensorFlow.

Only the names in `__all__` are public, and those in the `__all__` of the modules among them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from grappler._version import __version__
from grappler.errors import GrapplerError

if TYPE_CHECKING:
    from grappler import function_utils, graph_transforms, ir, protos, rules, testing, tf_optimizer
    from grappler.api.editable import load
    from grappler.api.explaining import explain
    from grappler.api.inspection import inspect
    from grappler.api.item import GrapplerItem
    from grappler.api.item_builder import ItemConfig, item_from_meta_graph
    from grappler.api.optimization import optimize
    from grappler.api.result import Result
    from grappler.api.verifying import verify
    from grappler.batch import optimize_batch

__all__ = [
    "GrapplerError",
    "GrapplerItem",
    "ItemConfig",
    "Result",
    "__version__",
    "explain",
    "function_utils",
    "graph_transforms",
    "inspect",
    "ir",
    "item_from_meta_graph",
    "load",
    "optimize",
    "optimize_batch",
    "protos",
    "rules",
    "testing",
    "tf_optimizer",
    "verify",
]

_HOMES = {
    "GrapplerItem": "api.item",
    "ItemConfig": "api.item_builder",
    "Result": "api.result",
    "item_from_meta_graph": "api.item_builder",
    "optimize": "api.optimization",
    "optimize_batch": "batch",
    "load": "api.editable",
    "explain": "api.explaining",
    "inspect": "api.inspection",
    "verify": "api.verifying",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for what it runs."""
    if name not in __all__:
        raise AttributeError(f"module 'grappler' has no attribute {name!r}")
    module = importlib.import_module(f"grappler.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
