"""Machine pools: what a hoster sets, and how many machines follow from that."""

from workers.machines.pools.editing import FIXED, consult, create, delete, lock, make_room, retry, update
from workers.machines.pools.warnings import warnings_for

__all__ = ["FIXED", "consult", "create", "delete", "lock", "make_room", "retry", "update", "warnings_for"]
