"""Dynamic Resource Allocation, translated into what a device plugin would show: units on nodes, and pods' requests."""
