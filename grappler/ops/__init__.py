"""What each op means: its traits, its groups, its shape rule and its evaluator."""
