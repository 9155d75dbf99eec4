"""From an optimised graph to a program: where each value lives, and which kernel calls compute it."""
