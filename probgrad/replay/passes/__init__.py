"""Optimisations. Each is a function from a graph to a graph, and `pipeline` gives their order."""
