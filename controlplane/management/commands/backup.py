from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from controlplane import backups


class Command(BaseCommand):
    help = "Copy the SQLite database to a new file. gpuplane may be running."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        try:
            backups.back_up(file)
        except backups.BackupError as error:
            raise CommandError(error) from error
        self.stdout.write(f"Wrote {file}. It holds no key, so keep GPUPLANE_ENCRYPTION_KEYS too, elsewhere.")
