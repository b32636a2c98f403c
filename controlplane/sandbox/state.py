"""What a sandbox chooses once and keeps, so that it can resume: ports and passwords."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controlplane.processes.ports import free_port, is_free
from controlplane.processes.process import StartError
from controlplane.processes.secrets import write_private

# Ports are chosen some time before they are bound, also by sandboxes that start side by side.
_chosen_ports: set[int] = set()


class State:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "sandbox.json"
        self._values: dict[str, Any] = json.loads(self._path.read_text()) if self._path.exists() else {}

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def set(self, name: str, value: Any) -> None:
        self._values[name] = value
        write_private(self._path, json.dumps(self._values, indent=2))

    def keep(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._values:
            self.set(name, make())
        return self._values[name]

    def password(self, name: str) -> str:
        return self.keep(f"{name} password", lambda: secrets.token_hex(16))

    def port(self, name: str) -> int:
        port = self.keep(f"{name} port", lambda: free_port(avoid=_chosen_ports))
        _chosen_ports.add(port)
        if not is_free(port):
            raise StartError(
                f"This sandbox's {name} listens on port {port}, which is now in use. "
                "Free the port, or start afresh in another folder."
            )
        return port
