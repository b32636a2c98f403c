from typing import Any

from django.core.management.commands import migrate
from django.db import OperationalError
from psycopg.errors import DeadlockDetected

TRIES = 20


class Command(migrate.Command):
    """The last version's processes may still be running, and they lock tables in another order than a migration.

    PostgreSQL then ends one of the two transactions. A migration that it ends is undone whole, so it can be run again.
    """

    def handle(self, *args: Any, **options: Any) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                super().handle(*args, **options)
                return
            except OperationalError as error:
                if not (tries_left and isinstance(error.__cause__, DeadlockDetected)):
                    raise
                self.stderr.write("A migration gave way to a running process, and is tried again.")
