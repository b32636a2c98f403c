"""Incidents, and their credits."""

from collections.abc import Collection, Iterator
from decimal import Decimal

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.violations import Violation

HALF_A_CENT = Decimal("0.005001")


def are_opened(history: History) -> Iterator[Violation]:
    """A cloud machine is also unwell while it joins, which is no fault."""
    # The grace starts when gpuplane hears of a fault, and its watches take a while to come back.
    if any(
        (feed["synced_at"] or 0) < history.diary.reconnected_at
        for feed in history.sample.ledger["node_feeds"]
    ):
        return
    known = {incident["node"] for incident in history.sample.ledger["incidents"]}
    for name, node in history.sample.after.nodes.items():
        if not (node.healthy or node.in_cloud or node.cordoned or name in known):
            yield Violation("Incidents", f"{name} has long had a fault, and has no incident.")


def audit_credits(credits: list[Row], wholly_credited: Collection[str]) -> Iterator[Violation]:
    for row in credits:
        excess = row["credited"] - row["charged"]
        if (abs(excess) if str(row["id"]) in wholly_credited else excess) > HALF_A_CENT:
            said = f"{row['tenant']} is credited {row['credited']:.2f} for the incident {row['id']} of {row['node']}"
            yield Violation("Incidents", f"{said}, and its work there cost {row['charged']:.4f}.")
