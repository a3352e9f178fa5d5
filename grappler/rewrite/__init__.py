"""What passes are written with: the rule language, their context, and the trace that they report to."""
