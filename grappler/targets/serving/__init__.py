"""Stock TensorFlow on a CPU: TF Serving, a session, or tf.saved_model.load."""

from grappler.formats.model import Container
from grappler.targets.table import Target

TARGET = Target(Container.SAVED_MODEL, restores_weights=True)
