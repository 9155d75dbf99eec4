"""The flat program of kernel calls over preallocated buffers, and the running of it."""
