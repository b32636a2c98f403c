"""A copy of each cluster in the database, kept by the watcher and read by passes."""

from clusters.mirror.kinds import KINDS, Kind, kind_of
from clusters.mirror.queries import changes, live, nodes

__all__ = ["KINDS", "Kind", "changes", "kind_of", "live", "nodes"]
