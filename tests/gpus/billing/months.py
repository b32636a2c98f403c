"""Months to bill in, and getting past their ends."""

from datetime import UTC, datetime

from tests.api import answer

JANUARY, FEBRUARY, MARCH, APRIL = (datetime(2026, month, 1, tzinfo=UTC) for month in (1, 2, 3, 4))


def close(hoster, month="2026-01", **more):
    return answer(hoster.post("statements/close", month=month, **more))


def settle_past(world, moment):
    world.wait_until(moment, 121)
    world.run_pass()
