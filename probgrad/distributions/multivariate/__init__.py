"""Families whose events are vectors or matrices."""
