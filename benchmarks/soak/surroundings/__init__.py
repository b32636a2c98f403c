"""Faults in what gpuplane runs on. Each looks for a sign that it has struck, and ends the soak if there is none."""
