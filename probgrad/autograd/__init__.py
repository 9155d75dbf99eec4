"""Tensors, the tape and its reverse sweep. The public names are exported by `probgrad` itself."""
