"""A seeded soak: tenants work, faults strike, and a checker holds gpuplane to its promises."""
