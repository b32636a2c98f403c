"""The order in which held-back workloads are judged: oldest first, among all that draw on the same quota."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby, takewhile
from uuid import UUID

from clusters.objects.facts import Runnable
from gpus.allocation import quotas
from gpus.passes import refusals
from gpus.planner.placing.gates import place_in_line
from gpus.planner.state.snapshot import Snapshot


def lines(view: Snapshot, oldest_first: list[Runnable]) -> Collection[list[Runnable]]:
    """Tenants under one parent's quota wait in one line. Any other has its own."""
    tenant_ids = {view.settings.tenant_of(workload.namespace) for workload in oldest_first}
    if len(tenant_ids) == 1:
        return [oldest_first]
    tops = {tenant_id: tenant_id and quotas.highest_capping(tenant_id) for tenant_id in tenant_ids}
    found: dict[UUID | None, list[Runnable]] = defaultdict(list)
    for workload in oldest_first:
        found[tops[view.settings.tenant_of(workload.namespace)]].append(workload)
    return found.values()


def runs(view: Snapshot, line: list[Runnable]) -> Iterator[tuple[UUID | None, list[Runnable]]]:
    """The line, one tenant's stretch at a time. Judge each before asking for the next.

    It ends early where an older pod that may fit is still parked, since the next pass has that one.
    """

    def tenant_of(workload: Runnable) -> UUID | None:
        return view.settings.tenant_of(workload.namespace)

    def due(rest: list[Runnable]) -> list[Runnable]:
        first = refusals.first_unanswered(view, tenant_ids)
        return list(takewhile(lambda each: place_in_line(each) <= first, rest)) if first else rest

    tenant_ids = set(map(tenant_of, line))
    while line and (ahead := due(line)):
        line = line[len(ahead) :]
        for tenant_id, run in groupby(ahead, tenant_of):
            yield tenant_id, list(run)
