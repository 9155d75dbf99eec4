"""Families on a half line."""
