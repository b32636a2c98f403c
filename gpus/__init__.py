"""GPU classes, devices, quotas and usage; admission, the planner and the pass."""
