"""Markov chains on a bare log density."""
