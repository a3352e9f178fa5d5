"""The nodes that no pass may rewrite, for reasons that lie in the graph itself."""

from grappler.graph.core import Graph
from grappler.ops.traits import FUNCTIONAL_OPS, GRADIENT_STOPS
from grappler_core import queries
from grappler_core.flags import CUSTOM_GRADIENT, DIRECT_CALL, EFFECT, IDENTITY, IN_PLACE, NAMED, OPAQUE, READS, RESULT


def inherent_roles(graph: Graph, differentiable: bool) -> dict[int, int]:
    roles: dict[int, int] = {}
    if graph.any_flags & IN_PLACE:  # merged with its equal, or made a constant, a buffer would be overwritten for all
        owners = (node for node in queries.sharing_buffers_with(graph, IN_PLACE) if not graph.flags(node) & IDENTITY)
        roles |= dict.fromkeys(owners, OPAQUE)
    if not differentiable:
        return roles
    if graph.any_flags & RESULT:
        # TensorFlow's gradients of If and While expect a tensor of its own for each result, and others need the
        # static shape that `set_shape` leaves on an Identity. Nobody differentiates a restore.
        returned = [node for result in graph.having(RESULT) for node, _ in graph.inputs(result)]
        identities = [node for node in graph.having(IDENTITY) if not _is_restored(graph, node)]
        for node in (*returned, *identities):
            roles[node] = roles.get(node, 0) | NAMED
    # The gradient that a call names is just that of its body.
    overridden = [
        node
        for node in graph.having(CUSTOM_GRADIENT)
        if graph.op(node) not in FUNCTIONAL_OPS and not graph.flags(node) & DIRECT_CALL
    ]
    for node in [*overridden, *graph.with_ops(GRADIENT_STOPS)]:
        roles[node] = roles.get(node, 0) | OPAQUE
    return roles


def state_of(graph: Graph) -> int:
    """The flags that a call takes on from the body that it runs."""
    return graph.any_flags & (EFFECT | READS)


def _is_restored(graph: Graph, node: int) -> bool:
    return any(graph.op(producer) == "RestoreV2" for producer, _ in graph.inputs(node))
