"""VMs, worker pools of pods, and machine pools in a cloud."""

from core import old_paths

old_paths.install()
