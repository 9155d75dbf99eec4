"""The modelling statements and the effect handlers. They are public as `probgrad.sample`, ... and `probgrad.handlers`."""
