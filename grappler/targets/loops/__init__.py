"""What the targets know of While loops. It changes nothing."""
