"""Families of kernels. Each `.pyx` file here is compiled once per CPU variant; see `adapters.py`."""
