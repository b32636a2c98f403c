from contextlib import closing
from datetime import UTC, datetime

import environ
import pytest
from django.db.utils import ConnectionHandler
from psycopg.pq import Format

from controlplane.timestamps import UtcLoader

pytestmark = pytest.mark.live

TIMES = [
    datetime(2026, 3, 29, 1, 30, tzinfo=UTC),
    datetime(2026, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC),
    datetime(2026, 1, 1, 0, 0, 0, 120_000, tzinfo=UTC),
    datetime(999, 1, 1, tzinfo=UTC),
]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/St_Johns"])
def test_times_come_back_exact_and_in_utc_whatever_the_sessions_zone(postgresql, django_db_blocker, zone):
    database = ConnectionHandler({"default": environ.Env.db_url_config(postgresql.url())})["default"]

    with django_db_blocker.unblock(), closing(database), database.cursor() as cursor:
        cursor.execute("SELECT set_config('TimeZone', %s, false)", [zone])
        cursor.execute("SELECT unnest(%s::timestamptz[])", [TIMES])
        found = [time for (time,) in cursor.fetchall()]
        loader = cursor.adapters.get_loader(cursor.description[0].type_code, Format.TEXT)

    assert (found, {time.tzinfo for time in found}, loader) == (TIMES, {UTC}, UtcLoader)
