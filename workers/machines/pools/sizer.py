"""One locked pool: buying the machines that it lacks, giving back those that it doesn't need, and saying why not."""

import secrets
from collections import defaultdict
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec

from clusters.objects import facts
from core import jobs
from gpus.allocation import loading
from gpus.domain.reasons import NOT_ENFORCED
from gpus.inventory import maintenance
from gpus.models import Node
from tenants import events, records
from workers.machines import nodes
from workers.machines.lifecycle import actions
from workers.machines.pools import (
    forecasting,
    holdups,
    machine_health,
    size_rules,
    suitability,
)
from workers.machines.pools.machine_health import Trouble
from workers.machines.pools.size_rules import Allowance, Member, Stage
from workers.models import Machine, MachinePool
from workers.models.blueprints import Blueprint
from workers.terms import MachinePhase, Step

MESSAGES = {
    "NotEnforced": NOT_ENFORCED.message,
    "ClusterUnreachable": "The cluster's nodes have not been read lately, so nothing is bought.",
    "NoQuote": "The provider has not confirmed its size and image. {pool.quote_error}",
    "CannotServe": "{objection} Change its size or its class.",
    "CannotJoin": "{pool.obstacle}",
    "CircuitOpen": "{pool.failures} machines failed in a row. Fix the cause, then retry. {pool.last_failure}",
    "BackingOff": "It buys again at {pool.paused_until:%H:%M} UTC. {pool.last_failure}",
    "PriceUnknown": "The provider gave no price, so max_hourly_spend can't be kept.",
    "MaxReplicas": "It has its max_replicas, counting machines that are leaving.",
    "SpendCap": "Another machine would take it past max_hourly_spend.",
    "BatchFull": "It buys more when the machines on their way are Ready.",
    "DevicesRemain": "It would shrink, but its machines have devices. Release them, or drain their nodes.",
    "FaultyMachineInUse": "A faulty machine is kept, and paid for, until its devices have left. Drain its node.",
    "Deleting": "It goes with its last machine.",
    "": "",
}


class Sizer:
    def __init__(self, pool: MachinePool, now: datetime) -> None:
        self.pool, self.now, self.blueprint = pool, now, pool.blueprint
        self.price = self.blueprint.price if self.blueprint else None
        self.offer = pool.gpu_class.offer if pool.gpu_class else None
        self.objection = suitability.objection(self.blueprint, pool.gpu_class) if self.blueprint else ""
        self._read_machines()

    def resize(self, *, is_wanted: bool) -> bool:
        """Returns whether the pool still exists."""
        pool = self.pool
        if pool.deleted_at and not self.machines:
            records.delete(pool, actor=events.SYSTEM)
            return False
        self._note_idleness()
        self._note_trouble()
        is_capped = self.allowance().reason in holdups.CAPPED and not self.allowance().count
        for member in size_rules.replaced(self.members, self._target, is_capped=is_capped):
            self._give_back(member, "Faulty", self.troubles[member.id].message)
        for member in size_rules.surplus(self.members, self._target):
            self._give_back(member, "ScaledDown", "The pool has more machines than it wants.")
        if pool.grows:
            idle_limit = timedelta(seconds=pool.idle_seconds)
            overdue = size_rules.overdue(self.members, pool.min_replicas, idle_limit, self.now)
            for member in () if overdue and is_wanted and self._buys_for_a_team() else overdue:
                self._give_back(member, "Idle", f"It has had no device for {pool.idle_seconds} seconds.")
        self._buy(min(self._missing, self.allowance().count), "The pool has fewer machines than it wants.")
        reason = self._reason(is_wanted)
        message = MESSAGES[reason].format(pool=pool, objection=self.objection).strip()
        if (reason, message) != (pool.reason, pool.message):
            MachinePool.objects.filter(pk=pool.pk).update(reason=reason, message=message)
        return True

    def grow(self, needed: int) -> int:
        count = min(needed, self.allowance().count) if self.pool.grows else 0
        self._buy(count, f"Devices of {self.pool.gpu_class} wait for it.")
        if self._missing < 0:
            records.update(
                self.pool, {"replicas": len(size_rules.staying(self.members))}, actor=events.SYSTEM
            )
        return count

    def allowance(self) -> Allowance:
        pool = self.pool
        if not pool.cluster.is_enforced:
            return Allowance(0, "NotEnforced")
        if self.blueprint is None:
            return Allowance(0, "NoQuote")
        if self.objection:
            return Allowance(0, "CannotServe")
        if not nodes.is_mirrored(pool.cluster):
            return Allowance(0, "ClusterUnreachable")
        if pool.obstacle:
            return Allowance(0, "CannotJoin")
        if pool.obstacle_due_at is None:
            # Its quote has come since this round began. The next one looks at the cluster first.
            return Allowance(0, "")
        return size_rules.allowance(self._limits, self.members, self.now)

    @property
    def _limits(self) -> size_rules.Limits:
        pool = self.pool
        return size_rules.Limits(
            pool.batch_size,
            self.price,
            pool.max_replicas,
            pool.max_hourly_spend,
            pool.failures,
            pool.paused_until,
        )

    def coming(self) -> list[facts.Node]:
        machines = (self.machines[member.id] for member in self.members if member.on_its_way)
        return self._imagine({machine.name: machine.blueprint for machine in machines})

    def candidates(self, forecast: forecasting.Forecast) -> list[facts.Node]:
        """A batch. A group may need several, and is bought for only if the caps allow all of them."""
        allowed, team = self.allowance(), forecast.largest_team(self.offer) if self.offer else 0
        may_buy = allowed.count or allowed.reason == "BatchFull"
        for_team = size_rules.within_caps(self._limits, self.members, self.now, team) if may_buy else 0
        return self._imagine(
            {f"{self.pool}/{n}": self.blueprint for n in range(max(allowed.count, for_team))}
        )

    def _buys_for_a_team(self) -> bool:
        """Then its first machines are idle only until its last ones have come."""
        forecast = forecasting.Forecast(loading.load(self.pool.cluster), self.coming(), self.now)
        if not (self.offer and forecast.largest_team(self.offer)):
            return False
        return bool(forecast.served or forecast.needed(self.offer, self.candidates(forecast)))

    def _imagine(self, blueprints: dict[str, Blueprint | None]) -> list[facts.Node]:
        if (offer := self.offer) is None:
            return []
        return [
            forecasting.imagine(name, each, offer, self.pool.sample_node)
            for name, each in blueprints.items()
            if each and not suitability.objection(each, self.pool.gpu_class)
        ]

    @property
    def _target(self) -> int:
        pool = self.pool
        return (
            0
            if pool.deleted_at
            else size_rules.wanted(self.members, pool.replicas, pool.min_replicas, grows=pool.grows)
        )

    @property
    def _missing(self) -> int:
        return self._target - len(size_rules.counting(self.members))

    def _reason(self, is_wanted: bool) -> str:
        allowed = self.allowance()
        if self._missing < 0 or (
            self._target == 0 and not self.pool.grows and size_rules.staying(self.members)
        ):
            return "DevicesRemain"
        if self.pool.deleted_at:
            return "Deleting"
        if allowed.reason == "NoQuote" and not self.pool.quote_error:
            # The provider is only now being asked.
            return ""
        is_held_back = self._missing > 0 or (is_wanted and self.pool.grows)
        needs_a_hoster = allowed.reason in holdups.STOPPED
        if not allowed.count and (is_held_back or needs_a_hoster):
            return allowed.reason
        is_kept = any(member.is_bad and member.has_devices for member in size_rules.staying(self.members))
        return "FaultyMachineInUse" if is_kept else ""

    def _read_machines(self) -> None:
        self.machines = {machine.pk: machine for machine in self.pool.machines.defer("launch_request")}
        for machine in self.machines.values():
            # A Node can join, and be given a device, before its machine's next step notes it.
            if not machine.node and (node := nodes.last_seen(self.pool.cluster, machine.provider_id)):
                machine.node = node.name
        busy = _busy_nodes(
            self.pool.cluster_id, [machine.node for machine in self.machines.values() if machine.node]
        )
        self.troubles = defaultdict(Trouble, machine_health.of(self.pool, self.machines.values(), self.now))
        self.members = [
            Member(
                m.pk,
                _stage(m, self.troubles[m.pk]),
                m.price_per_hour or self.price or Decimal(0),
                m.node in busy,
                m.idle_since,
                self.troubles[m.pk].is_bad,
            )
            for m in self.machines.values()
        ]

    def _note_trouble(self) -> None:
        for machine in self.machines.values():
            if (trouble := self.troubles[machine.pk].message) != machine.trouble:
                Machine.objects.filter(pk=machine.pk).update(trouble=trouble)

    def _note_idleness(self) -> None:
        for member in self.members:
            if member.stage == Stage.READY and member.has_devices == bool(member.idle_since):
                Machine.objects.filter(pk=member.id).update(
                    idle_since=None if member.has_devices else self.now
                )

    def _give_back(self, member: Member, reason: str, why: str) -> None:
        machine = self.machines[member.id]
        # An order may have landed on it since it was read.
        if not machine.node or maintenance.retire(self.pool.cluster_id, machine.node):
            actions.dismiss(machine, reason, why)
            self.pool.refresh_from_db(fields=["replicas"])
            self._read_machines()

    def _buy(self, count: int, why: str) -> None:
        for _ in range(count):
            machine = Machine(
                pool=self.pool,
                name=f"{self.pool.name[:30].rstrip('-')}-{secrets.token_hex(4)}",
                built_from=msgspec.to_builtins(self.blueprint),
                price_per_hour=self.price,
                message=f"{Step.KEY.label}: About to start.",
                created_at=self.now,
            )
            jobs.wake(records.create(machine, actor=events.SYSTEM, message=why))
        if count > 0:
            self._read_machines()


def _busy_nodes(cluster_id: UUID, names: list[str]) -> set[str]:
    """The booked nodes, and those of these whose GPUs are in use."""
    with_devices = maintenance.occupying(cluster_id).filter(node__in=names).values_list("node", flat=True)
    busy = {*with_devices, *maintenance.booked_nodes(cluster_id)}
    # Pods in exempt namespaces use GPUs without having devices.
    for name, tallies in Node.objects.filter(cluster=cluster_id, name__in=names).values_list("name", "gpus"):
        if any(tally["used_by_others"] for tally in tallies.values()):
            busy.add(name)
    return busy


def _stage(machine: Machine, trouble: Trouble) -> Stage:
    if machine.is_leaving:
        return Stage.LEAVING
    if machine.phase == MachinePhase.ERROR:
        return Stage.FAILED
    if machine.phase == MachinePhase.READY:
        return Stage.AILING if trouble.message else Stage.READY
    return Stage.JOINING if machine.node else Stage.UNJOINED
