"""The ops behind `probgrad.nn.functional`."""
