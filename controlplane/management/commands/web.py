from typing import Any

from controlplane.processes.preflight import RoleCommand
from controlplane.processes.web import run_servers


class Command(RoleCommand):
    help = "Serve the admin, the API and the metrics, and admission on its own TLS port."

    def handle(self, **options: Any) -> None:
        run_servers()
