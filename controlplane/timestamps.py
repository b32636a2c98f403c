"""Reading PostgreSQL's timestamps. Django's loader parses them in Python, which takes a fifth of a full pass."""

from datetime import UTC, datetime

from psycopg.abc import Buffer
from psycopg.adapt import Loader


class UtcLoader(Loader):
    # Django puts its own loader back unless this is the connection's zone.
    timezone = UTC

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii")).astimezone(UTC)
