"""Loops that are affine in their carry, `new = A old + b`: A and b are found for all steps, and one kernel runs."""
