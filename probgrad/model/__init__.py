"""The modelling statements and the effect handlers, public as `probgrad.sample`, ... and `probgrad.handlers`."""
