from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from controlplane import backups
from controlplane.processes.supervisor import sole_use_of


class Command(BaseCommand):
    help = "Replace the SQLite database with a backup, and keep the old one beside it. Stop gpuplane first."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        try:
            with sole_use_of(settings.GPUPLANE_STATE_DIR):
                replaced = backups.restore(file)
        except backups.BackupError as error:
            raise CommandError(error) from error
        self.stdout.write(f"Restored {file}.")
        if replaced:
            self.stdout.write(f"The database that it replaced is now {replaced}.")
