"""Who asked for a pod's deletion, by the API server's audit log."""

import json
from contextlib import suppress
from pathlib import Path

REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"


class Deletions:
    def __init__(self, audit_log: Path) -> None:
        self._audit_log, self._read_to = audit_log, 0
        self._askers: dict[tuple[str, str], str] = {}

    def first_askers(self) -> dict[tuple[str, str], str]:
        """By the pod's namespace and name. The kubelet asks too, once the containers have ended."""
        with self._audit_log.open("rb") as log:
            log.seek(self._read_to)
            whole_lines, newline, _ = log.read().rpartition(b"\n")
        self._read_to += len(whole_lines + newline)
        for line in whole_lines.splitlines():
            # An API server that is killed may leave half a line.
            with suppress(ValueError):
                request = json.loads(line)
                target = request["objectRef"]
                is_removal = request["verb"] == "delete" or target.get("subresource") == "eviction"
                if target["resource"] == "pods" and is_removal:
                    self._askers.setdefault(
                        (target["namespace"], target["name"]), request["user"]["username"]
                    )
        return self._askers.copy()
