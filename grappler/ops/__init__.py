"""What each op means: its traits, its groups, its shape rule and its evaluator.

A family, such as `slicing`, holds the shape rules and evaluators of related ops. `families` lists and asks them.
"""
