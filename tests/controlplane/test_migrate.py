from unittest import mock

import pytest
from django.core.management import call_command
from django.db import OperationalError
from psycopg.errors import DeadlockDetected, DiskFull

from controlplane.management.commands.migrate import TRIES


def failure(kind):
    error = OperationalError()
    error.__cause__ = kind()
    return error


def migrating(outcomes):
    return mock.patch("django.core.management.commands.migrate.Command.handle", side_effect=outcomes)


def test_a_migration_that_loses_a_deadlock_with_a_running_process_is_tried_again(capsys):
    with migrating([failure(DeadlockDetected), None]) as handle:
        call_command("migrate")

    assert handle.call_count == 2
    assert "tried again" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "tries"), [(DiskFull, 1), (DeadlockDetected, TRIES)])
def test_migrating_ends_at_any_other_error_and_when_it_keeps_losing(kind, tries):
    with migrating(failure(kind)) as handle, pytest.raises(OperationalError):
        call_command("migrate")

    assert handle.call_count == tries
