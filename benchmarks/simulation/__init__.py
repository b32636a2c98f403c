"""Days and months of a fleet in simulated time, through the real planner. docs/busy-fleet.md has the method."""
