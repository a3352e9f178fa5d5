"""What passes share: their context, and the driver for rules."""
