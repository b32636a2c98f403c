"""When to try again, and when to stop."""

from datetime import timedelta
from http import HTTPStatus

# After each failed attempt. They add up to over two days, so an endpoint that is down is turned off first.
WAITS = (
    *(timedelta(seconds=seconds) for seconds in (2, 5, 15, 30)),
    *(timedelta(minutes=minutes) for minutes in (1, 5, 15, 30)),
    *(timedelta(hours=hours) for hours in (1, 2, 4, 8, 12, 24)),
)
DISABLED_AFTER_HOURS = 24
# Or two failures, with a day between them in which our own workers were down, would be enough.
DISABLED_AFTER_FAILURES = 10
LONGEST_PAUSE_SECONDS = 60
_OVERLOADED = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


def wait_after(attempts: int) -> timedelta | None:
    """Until a delivery's next attempt. None means that it has had its last."""
    return WAITS[attempts - 1] if attempts <= len(WAITS) else None


def pause_after(failures_in_a_row: int, status_code: int | None) -> timedelta:
    """Until the endpoint's next request of any event. Other errors may be one event's, and hold up no other."""
    is_struggling = status_code is None or status_code in _OVERLOADED
    return timedelta(seconds=min(failures_in_a_row - 1, LONGEST_PAUSE_SECONDS) if is_struggling else 0)


def why_disable(failures_in_a_row: int, failing_for: timedelta, status_code: int | None) -> str:
    """Empty while the endpoint may stay on."""
    if status_code == HTTPStatus.GONE:
        return "Its receiver asked for no more requests."
    if failures_in_a_row >= DISABLED_AFTER_FAILURES and failing_for >= timedelta(hours=DISABLED_AFTER_HOURS):
        return f"Every request has failed for {DISABLED_AFTER_HOURS} hours."
    return ""
