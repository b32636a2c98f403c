from typing import Any

from controlplane.configuration import printing, sections
from controlplane.management.base import ServiceCommand


class Command(ServiceCommand):
    help = "Print the classes, tenants, namespaces, quotas, prices and pools as YAML, without secrets."

    def handle(self, **options: Any) -> None:
        self.stdout.write(printing.as_yaml(sections.snapshot()))
