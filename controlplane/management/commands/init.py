from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand

from controlplane.processes.secrets import make_missing_secrets, secret_path


class Command(BaseCommand):
    help = "Make the secrets that are not set, and bring the database up to date. Safe to repeat."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        settings.GPUPLANE_STATE_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
        call_command("migrate", interactive=False, verbosity=0)
        for name in make_missing_secrets():
            self.stdout.write(f"Made {secret_path(name)}")
