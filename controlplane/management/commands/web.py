from typing import Any

from django.core.management.base import BaseCommand

from controlplane.processes.web import run_servers


class Command(BaseCommand):
    help = "Serve the admin, the API and the metrics, and admission on its own TLS port."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        run_servers()
