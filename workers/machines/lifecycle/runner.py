"""One step of one machine, and what follows from how it ended."""

from collections.abc import Callable
from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import F, Q

from clusters.kube import KubeError
from core.jobs import Clock
from core.leases import Lease
from tenants import events
from workers.clouds import accounts
from workers.machines import circuit_breaker, nodes
from workers.machines.lifecycle import actions, purchase, readiness, teardown
from workers.machines.lifecycle.attempt import POLL, Attempt, Failed, Obstructed, Vanished, Waiting
from workers.models import CloudCredential, ClusterJob, Machine
from workers.providers import errors
from workers.terms import PROVISIONING, MachinePhase, Step

STEPS: dict[Step, Callable[[Attempt], str]] = {
    Step.KEY: purchase.create_key,
    Step.VOLUMES: purchase.create_volumes,
    Step.INSTANCE: purchase.launch,
    Step.STARTED: purchase.await_start,
    Step.ADDRESS: purchase.await_address,
    Step.ATTACHED: purchase.attach_volumes,
    Step.JOINED: readiness.await_node,
    Step.GPUS: readiness.await_gpus,
    Step.IN_SERVICE: readiness.watch,
    Step.DRAIN: teardown.drain,
    Step.DELETE_INSTANCE: teardown.delete_instance,
    Step.DELETE_VOLUMES: teardown.delete_volumes,
    Step.DELETE_KEY: teardown.delete_key,
    Step.DELETE_NODE: teardown.delete_node,
}
# Steps that share a field of the pool share one deadline.
TIMEOUTS = {
    Step.STARTED: "launch_timeout_seconds",
    Step.ADDRESS: "launch_timeout_seconds",
    Step.ATTACHED: "launch_timeout_seconds",
    Step.JOINED: "join_timeout_seconds",
    Step.GPUS: "gpu_timeout_seconds",
    Step.DELETE_NODE: "join_timeout_seconds",
}
# Time for a hoster to log in and look, before a failed machine stops costing money.
KEEP_FAILED = timedelta(minutes=10)
LONGEST_PAUSE = timedelta(minutes=5)
AT_ONCE = timedelta()


def run(machine: Machine, lease: Lease, clock: Clock) -> timedelta:
    step = Step(machine.step)
    try:
        with accounts.using(machine.pool.credential, clock) as account:
            attempt = Attempt(machine, lease, account)
            if machine.phase == MachinePhase.ERROR:
                return _recover_or_dismiss(attempt)
            if machine.deadline is None and step in TIMEOUTS:
                attempt.intend(deadline=clock() + timedelta(seconds=getattr(attempt.pool, TIMEOUTS[step])))
            said = STEPS[step](attempt)
    except Waiting as waiting:
        return _stay(attempt, str(waiting), waiting.pause)
    except Failed as failure:
        return _fail(attempt, str(failure))
    except Obstructed as obstacle:
        return _give_up(attempt, "CannotJoin", str(obstacle))
    except Vanished as loss:
        return _give_up(attempt, "Vanished", str(loss))
    except (errors.ProviderError, KubeError, ImproperlyConfigured) as error:
        return _handle(attempt, error)
    return _advance(attempt, said)


def _handle(attempt: Attempt, error: Exception) -> timedelta:
    machine = attempt.machine
    if isinstance(error, errors.Throttled):
        return _stay(attempt, str(error), timedelta(seconds=error.retry_after))
    if machine.step in PROVISIONING:
        if isinstance(error, errors.NoCapacity):
            return _give_up(attempt, "NoCapacity", str(error))
        if isinstance(error, errors.Rejected) or (
            isinstance(error, errors.NotFound) and attempt.is_settled()
        ):
            return _fail(attempt, str(error))
    pause = min(POLL * 2 ** min(machine.errors_in_a_row, 10), LONGEST_PAUSE)
    return _stay(
        attempt, f"{error} It will be tried again.", pause, errors_in_a_row=machine.errors_in_a_row + 1
    )


def _stay(attempt: Attempt, message: str, pause: timedelta, errors_in_a_row: int = 0) -> timedelta:
    attempt.intend(message=f"{Step(attempt.machine.step).label}: {message}", errors_in_a_row=errors_in_a_row)
    return pause


@transaction.atomic
def _advance(attempt: Attempt, said: str) -> timedelta:
    machine, step = attempt.machine, Step(attempt.machine.step)
    following = step.following
    if following in (None, Step.IN_SERVICE):
        ClusterJob.wake(attempt.cluster.pk, ClusterJob.Kind.MACHINE_POOLS)
    if following is None:
        attempt.lease.renew(Q(step=step))
        events.record(machine, "Deleted", said)
        CloudCredential.objects.filter(pk=attempt.pool.credential_id).update(
            spent=F("spent") + machine.cost(attempt.clock())
        )
        machine.delete()
    else:
        attempt.intend(
            step=following,
            phase=following.phase,
            message=f"{following.label}: About to start.",
            errors_in_a_row=0,
            deadline=machine.deadline if TIMEOUTS.get(step, "") == TIMEOUTS.get(following) else None,
        )
        events.record(machine, step, f"{step.label}: {said}")
    return AT_ONCE


@transaction.atomic
def _fail(attempt: Attempt, message: str) -> timedelta:
    machine = attempt.machine
    message = f"{Step(machine.step).label}: {message}"
    circuit_breaker.note_failure(attempt.pool, f"{machine}: {message}", attempt.clock())
    attempt.intend(phase=MachinePhase.ERROR, message=message, deadline=attempt.clock() + KEEP_FAILED)
    events.record(
        machine,
        "Failed",
        f"{message} Unless it is retried, it is deleted in {KEEP_FAILED.seconds // 60} minutes.",
    )
    return KEEP_FAILED


@transaction.atomic
def _give_up(attempt: Attempt, reason: str, message: str) -> timedelta:
    machine = attempt.machine
    if reason == "NoCapacity":
        circuit_breaker.note_no_capacity(attempt.pool, message, attempt.clock())
    elif reason == "Vanished" and not machine.ready_at:
        circuit_breaker.note_failure(attempt.pool, f"{machine}: {message}", attempt.clock())
    actions.dismiss(machine, reason, message, drain=False)
    attempt.lease.renew()
    return AT_ONCE


def _recover_or_dismiss(attempt: Attempt) -> timedelta:
    machine, now = attempt.machine, attempt.clock()
    if machine.deadline and now < machine.deadline:
        return machine.deadline - now
    node = nodes.last_seen(attempt.cluster, machine.provider_id)
    has_recovered = not readiness.shortcoming(attempt, node)
    with transaction.atomic():
        if node and has_recovered:
            attempt.intend(step=Step.JOINED, phase=Step.JOINED.phase, deadline=None)
            events.record(machine, "Recovered", f"{node.name} can take GPU work after all.")
        else:
            actions.dismiss(machine, "GivenUp", f"It failed. {machine.message}")
            attempt.lease.renew()
    return AT_ONCE
