"""From a trained model to a deployable one: other inputs, and variables made constant."""
