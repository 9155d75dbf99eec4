"""Families of series, whose first event axis is time."""
