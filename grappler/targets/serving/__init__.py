"""Stock TensorFlow on a CPU: TF Serving, a session, or tf.saved_model.load."""

from grappler.formats.model import Container
from grappler.targets.serving import layers, loops
from grappler.targets.table import Target

TARGET = Target(Container.SAVED_MODEL, passes=(*layers.PASSES, *loops.PASSES), restores_weights=True)
