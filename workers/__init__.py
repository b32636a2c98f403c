"""Worker pools of pods, and machine pools in a cloud."""
