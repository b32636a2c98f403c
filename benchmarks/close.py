"""Closing a month against one summary of it, and its memory against that with a tenth of the records."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import estates, figures
from benchmarks.estates import Estate
from benchmarks.figures import Figure
from benchmarks.sites import DATABASES
from controlplane.processes.roles import ROLES
from controlplane.sandbox.installation import Installation

# Flat, but for what differs between two runs of one program.
MOST_GROWTH = 1.1


def run(tenants: int, database: str) -> Iterator[Figure]:
    records = Estate(tenants).usage_records
    (_, small), (summary, close) = (measured(tenants, count, database) for count in (records // 10, records))
    name = f"Close of {records:,} records, {DATABASES[database]}"
    yield figures.ratio(f"{name}: time", close["seconds"], "one summary", summary["seconds"], at_most=2)
    peak, small_peak = close["peak_mib"], small["peak_mib"]
    yield Figure(
        f"{name}: memory",
        f"{peak:.0f} MiB ({peak / small_peak:.2f}x)",
        f"with a tenth of the records {small_peak:.0f} MiB",
        f"at most {MOST_GROWTH}x",
        peak <= MOST_GROWTH * small_peak,
    )


def measured(tenants: int, records: int, database: str) -> tuple[dict[str, Any], dict[str, Any]]:
    figures.progress(f"adding {tenants} tenants and {records} usage records")
    only_web = dict.fromkeys(ROLES.keys() - {"web"}, 0)
    with (
        tempfile.TemporaryDirectory(prefix="gpuplane-bench-") as folder,
        Installation(Path(folder), postgresql=database == "postgresql", replicas=only_web) as product,
    ):
        estates.inside(product, "month_records.fill_month", tenants, records)
        # The first reads the records into the database's cache, for both.
        _, summary = (estates.inside(product, "month_records.time_summary") for _ in range(2))
        close = estates.inside(product, "month_records.time_close")
    if (close["time"], close["corrections"]) != (summary["time"], tenants):
        raise RuntimeError(f"The statements, {close}, don't agree with the summary, {summary}.")
    return summary, close
