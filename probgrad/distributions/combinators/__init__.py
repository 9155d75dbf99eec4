"""Distributions that are built from other distributions."""
