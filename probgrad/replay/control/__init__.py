"""Functions that take a body, trace it once, and run it many times."""
