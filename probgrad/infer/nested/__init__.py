"""The route for large posteriors, on a bare log density and the pattern of its Hessian.

The coordinates are a few *globals*, such as scales, and many *locals*, each of which interacts with few others. Given
the globals, the locals are nearly Gaussian with a sparse precision. `docs/large-posteriors.md` explains the method.
"""
