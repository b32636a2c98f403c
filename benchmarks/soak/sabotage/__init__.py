"""Bugs to put into gpuplane on purpose, one for each check, to show that the checker notices."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.sabotage import bugs
from benchmarks.soak.stage import Stage
from controlplane.processes.process import python_module, start_all


@dataclass(frozen=True)
class Sabotage:
    promise: int | str
    # A pattern for the words of the check that must catch it.
    words: str
    role: str
    target: str
    # Called in place of the target, with the target as its first argument.
    stand_in: Callable[..., Any]
    # The fault that goes with it, and how often at most.
    fault: str = "flush Redis"
    faults: int = 70
    # A function of the pass that would mend the damage, and so is made to do nothing.
    safeguard: str = ""

    @property
    def roles(self) -> set[str]:
        return {self.role, "placement"} if self.safeguard else {self.role}

    def caught_in(self, violations: Iterable[Violation]) -> Violation | None:
        own = (each for each in violations if each.promise == self.promise)
        return next((each for each in own if re.search(self.words, each.what)), None)


# Those of one round break different things, and share a soak.
ROUNDS = [
    {
        "overpay-lenders": Sabotage(
            5, "earns for more", "placement", "gpus.billing.earnings:_earned", bugs.earn_for_one_more
        ),
        "cut-the-notice": Sabotage(
            "Spot", "notice of only", "placement", "gpus.passes.acting:_reclaim", bugs.cut_the_notice
        ),
        "never-stop-vms": Sabotage(
            "VMs", "doesn't stop", "worker", "workers.vms.manifests:virtual_machine", bugs.always_run
        ),
        "credit-twice": Sabotage(
            "Incidents", "is credited", "web", "gpus.billing.credits:booked_for", bugs.forget_credits
        ),
        "spare-spent-budgets": Sabotage(
            "Budgets", "long after", "worker", "gpus.allocation.recall:take_back", bugs.do_nothing
        ),
        "forget-corrections": Sabotage(
            "Statements", "is stated as", "web", "gpus.billing.drafts:_corrections", bugs.find_nothing
        ),
        "adjust-every-month": Sabotage(
            "Statements", "The adjustment", "web", "gpus.billing.closing:_mark_adjustments", bugs.do_nothing
        ),
        "close-in-silence": Sabotage(
            "Statements", "is announced 0", "web", "gpus.billing.closing:_announce", bugs.do_nothing
        ),
        "never-retry": Sabotage(
            "Webhooks", "never reached", "worker", "tenants.delivery.backoff:wait_after", bugs.do_nothing
        ),
    },
    {
        "count-cards-twice": Sabotage(
            2, "cards-. has 4 GPUs", "placement", "gpus.domain.dra.stock:with_devices", bugs.count_cards_twice
        ),
        "wait-in-silence": Sabotage(
            4, "doesn't say why", "placement", "gpus.planner.placing.misfits:explain", bugs.explain_nothing
        ),
        "never-start-bookings": Sabotage(
            9, "past its start", "placement", "gpus.planner.placing.bookings:_start", bugs.do_nothing
        ),
        "start-groups-in-part": Sabotage(
            "Groups", "members of", "placement", "gpus.planner.state.rolls:size_of", lambda *_: 1
        ),
        "spare-victims": Sabotage(
            "Spot", "isn't made to go", "placement", "gpus.passes.acting:_reclaim", bugs.do_nothing
        ),
        "release-on-stop": Sabotage(1, "kept VM", "web", "workers.vms.orders:_ask", bugs.release_on_stop),
        "overlook-faults": Sabotage(
            "Incidents",
            "no incident",
            "placement",
            "gpus.planner.observing.faults:_follow_fault",
            bugs.do_nothing,
        ),
        "ignore-budgets": Sabotage(
            "Budgets", "though its budget", "web", "gpus.allocation.budget_checks:refusal", bugs.do_nothing
        ),
        "reissue-statements": Sabotage(
            "Statements", "have changed", "web", "gpus.billing.closing:_announce", bugs.reissue_statements
        ),
        "sign-another-body": Sabotage(
            "Webhooks",
            "isn't signed",
            "worker",
            "tenants.delivery.messages:headers_for",
            bugs.sign_another_body,
        ),
    },
    {
        "skip-quotas": Sabotage(
            2, "on a quota of", "web", "gpus.allocation.quota_checks:check", bugs.do_nothing
        ),
        "open-gates-early": Sabotage(
            2,
            "and pods with",
            "placement",
            "gpus.planner.placing.awaiting_spot:_blocked_on",
            bugs.find_nothing,
        ),
        "short-reservations": Sabotage(
            9, "is Active with", "placement", "gpus.domain.reservations:holds_of", bugs.short_holds
        ),
        "never-clear": Sabotage(
            9, "is not stopped", "placement", "gpus.planner.placing.stopping:_is_due", bugs.do_nothing
        ),
        "leave-a-gate-shut": Sabotage(
            "Groups", "left at the gate", "placement", "gpus.passes.acting:_pin", bugs.skip_first_members
        ),
        "leak-events": Sabotage(
            "Webhooks",
            "was sent what only",
            "worker",
            "tenants.delivery.messages:body_for",
            bugs.send_the_latest_event,
        ),
    },
    {
        "claim-a-card-more": Sabotage(
            2, "cards, and has", "placement", "gpus.domain.dra.own_claims:manifest", bugs.claim_a_card_more
        ),
        "lend-every-hold": Sabotage(
            1, "isn't lent", "placement", "gpus.planner.state.snapshot:measure", bugs.lend_every_hold
        ),
        "overfill-shared-holds": Sabotage(
            2, "run inside", "placement", "gpus.planner.placing.seating:left_inside", bugs.see_holds_as_empty
        ),
        "sell-booked-gpus": Sabotage(
            9, "lost its place", "placement", "gpus.planner.state.earmarks:withheld", bugs.overlook_earmarks
        ),
        "hush-risks": Sabotage(
            9, "no event says so", "placement", "gpus.planner.state.plan:Plan.note", bugs.hush_risks
        ),
    },
    {
        "sell-idle-holds": Sabotage(
            1, "Other pods use", "placement", "gpus.planner.state.snapshot:measure", bugs.overlook_idle_holds
        ),
        "misfile-plain-pods": Sabotage(
            3,
            "no device of its tenant",
            "web",
            "gpus.allocation.grants:tenant_for",
            bugs.misfile_plain_workloads,
            safeguard="gpus.planner.observing.handovers:let_go",
        ),
    },
    {
        "overbill": Sabotage(
            5, "is billed", "placement", "gpus.billing.metering:apply", bugs.bill_one_more, faults=3
        ),
    },
    {
        "read-silence-as-gone": Sabotage(
            7,
            "its node was well|taken away",
            "watch",
            "clusters.mirror.watcher:ClusterWatcher._note",
            bugs.read_silence_as_gone,
        ),
    },
    {
        "intercept-every-pod": Sabotage(
            8,
            "While gpuplane was down",
            "placement",
            "gpus.admission.enforcement:manifests",
            bugs.intercept_every_pod,
            "all of gpuplane down",
            2,
        ),
    },
    {
        "drain-every-node": Sabotage(
            8,
            "gpuplane-agent deleted it",
            "placement",
            "gpus.passes.acting:_writes_to_pods",
            bugs.drain_every_node,
        ),
    },
    {
        "serve-the-longest-queue": Sabotage(
            10, "kept at the gate", "placement", "gpus.passes.acting:_by_tenant", bugs.serve_the_longest_queue
        ),
    },
    {
        "choke-on-odd-text": Sabotage(
            10,
            "No pass has succeeded",
            "placement",
            "gpus.planner:decide",
            bugs.choke_on_odd_text,
            faults=100,
        ),
    },
    # Last, because what these leave behind stays there.
    {
        "forget-volumes": Sabotage(
            6,
            "no machine stands|Left of the machine",
            "worker",
            "workers.machines.lifecycle.teardown:_remove",
            bugs.skip_volumes,
            faults=5,
        ),
        "forget-disks": Sabotage(
            "VMs",
            "DataVolume .* is left",
            "worker",
            "workers.vms.objects:Objects.remove",
            bugs.overlook_the_disk,
            faults=5,
        ),
    },
]
SABOTAGES = {name: sabotage for each in ROUNDS for name, sabotage in each.items()}


@contextmanager
def running_with(names: Sequence[str], stage: Stage) -> Iterator[None]:
    """Restarts the processes that those bugs are for with them, and afterwards without."""
    sound = []
    for role in {role for name in names for role in SABOTAGES[name].roles}:
        own = ",".join(name for name in names if role in SABOTAGES[name].roles)
        for process in stage.replicas(role):
            sound.append((process, process.command, process.env))
            arguments = process.command[list(process.command).index("controlplane") + 1 :]
            process.command = python_module("benchmarks.soak.sabotage", own, *arguments)
            path = str(Path(__file__).parents[3]), (process.env or {}).get("PYTHONPATH")
            process.env = {**(process.env or {}), "PYTHONPATH": os.pathsep.join(filter(None, path))}
            process.kill()
    start_all(stage.product.roles)
    try:
        yield
    finally:
        for process, command, env in sound:
            process.command, process.env = command, env
            process.kill()
    start_all(stage.product.roles)
