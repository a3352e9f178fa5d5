"""The passes: a module or package each, with one entry point, `run(graph, context) -> Graph`.

A pass returns the very graph it was given if it changes nothing. `table` lists them and `driver` runs them.
"""
