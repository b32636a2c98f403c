"""A real Kubernetes control plane on one machine, with stand-ins for hardware and paid clouds.

The demo, the tests and the benchmarks share it. docs/sandbox.md says which parts are real.
"""
