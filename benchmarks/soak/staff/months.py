"""Closing one month after another.

No month ends during a soak, so these are months of long ago. Each is given the soak's latest usage, stretched, by
SQL: the only writes that a soak makes to gpuplane's tables.
"""

from datetime import UTC, datetime, timedelta

import psycopg

from benchmarks.soak.people import Action, Desk, Habit
from benchmarks.soak.stage import PARENTS
from controlplane.sandbox.api import Api, ApiError

FIRST_MONTH = datetime(2000, 1, 1, tzinfo=UTC)
OWN_COLUMNS = {
    "gpus_usagerecord": "kind, workload, price_per_gpu_hour, estimated",
    "gpus_earning": "borrower_id, credit_per_gpu_hour",
}
# Each starts on the month's last day, so that many run on into the next.
COPY = """
    INSERT INTO {table} (id, device_id, device, updated_at, started_at, ended_at,
                         tenant_id, tenant_name, cluster, gpu_class, count, currency, {own})
    SELECT gen_random_uuid(), gen_random_uuid(), 'past', now(), start, start + length,
           tenant_id, tenant_name, cluster, gpu_class, count, currency, {own}
    FROM (SELECT *, %(end)s - random() * interval '1 day' AS start,
                 least((ended_at - started_at) * 3000, interval '9 days') AS length
          FROM {table} WHERE device != 'past' AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 30) AS latest"""
# As when gpuplane learns that work ended earlier. The month before is closed, so this calls for corrections.
SHORTEN = """
    UPDATE gpus_usagerecord SET ended_at = started_at + (ended_at - started_at) / 2, updated_at = now()
    WHERE id IN (SELECT id FROM gpus_usagerecord WHERE started_at < %(start)s ORDER BY started_at DESC LIMIT 5)"""


class Months(Habit):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        with self._database() as database:
            (last,) = next(database.execute("SELECT max(month) FROM gpus_closedmonth"))
        self._month = _after(datetime.fromisoformat(f"{last}-01T00:00Z")) if last else FIRST_MONTH
        self._has_usage = False

    def actions(self) -> dict[Action, int]:
        return {self.close: 1}

    def close(self) -> None:
        """Through both web replicas at once. A close that fails is tried again the next time."""
        if _after(self._month) > datetime.now(UTC) - timedelta(days=60):
            return
        if not self._has_usage:
            self._add_usage()
            self._has_usage = True
            tenant = self.desk.chance.choice(list(PARENTS))
            self.desk.api.post("adjustments", tenant=tenant, amount="-1.50", description="Goodwill")
        self.desk.race(self._close)
        self._month, self._has_usage = _after(self._month), False

    def leave(self) -> None:
        """So that no correction is left waiting."""
        self.close()

    def _close(self, api: Api) -> None:
        try:
            api.post("statements/close", month=f"{self._month:%Y-%m}")
        except ApiError as error:
            if "already_closed" not in error.response.text:
                raise

    def _add_usage(self) -> None:
        with self._database() as database:
            database.execute(SHORTEN, {"start": self._month})
            for table, own in OWN_COLUMNS.items():
                database.execute(COPY.format(table=table, own=own), {"end": _after(self._month)})

    def _database(self) -> psycopg.Connection:
        return psycopg.connect(self.desk.stage.database_url, connect_timeout=10)


def _after(month: datetime) -> datetime:
    return (month + timedelta(days=32)).replace(day=1)
