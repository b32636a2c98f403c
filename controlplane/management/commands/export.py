import io
import sys
from typing import Any

from controlplane.configuration import printing, sections
from controlplane.management.base import ServiceCommand


class Command(ServiceCommand):
    help = "Print the classes, tenants, namespaces, quotas, prices and pools as YAML, without secrets."

    def handle(self, **options: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # The file must read back the same, whatever the locale is.
            sys.stdout.reconfigure(encoding="utf-8")
        self.stdout.write(printing.as_yaml(sections.snapshot()))
