"""Families of single whole numbers. Their draws are int64."""
