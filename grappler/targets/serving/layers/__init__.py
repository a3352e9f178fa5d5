"""Layers in the forms that TensorFlow runs fastest on a CPU. docs/serving-layers.md has what each gains."""

from grappler.passes.table import Runnable
from grappler.rewrite.runner import RulePass
from grappler.targets.serving.layers import (  # noqa: F401  (importing a family registers its rules)
    dense,
    doubtful,
    features,
    fusion,
    images,
    norms,
)
from grappler.targets.serving.layers.compiled_calls import GroupedConvolutions
from grappler.targets.serving.layers.rows import SelectRowsEarly
from grappler.targets.serving.layers.table import RULES
from grappler.targets.serving.layers.transposes import StoreTiedWeightsTwice

# The rules go before the slices, which would come to stand inside their patterns.
PASSES: tuple[Runnable, ...] = (
    GroupedConvolutions(),
    RulePass(RULES),
    fusion.fusing_up_to(fusion.MAX_FUSED_WEIGHTS),
    doubtful.BY_SHAPE,
    SelectRowsEarly(),
    StoreTiedWeightsTwice(),
)
