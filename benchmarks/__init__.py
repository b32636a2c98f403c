"""Benchmarks and the fault soak. Run them with `./run bench`."""
