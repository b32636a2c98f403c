"""Changing and removing a cluster, with care for the holds that are in it."""

from typing import Any

from django.db import transaction

from clusters import enrolment, locks, pass_state
from clusters.models import Cluster, Mode, PassState
from core.errors import Conflict
from core.wording import counted
from gpus.admission import installing
from gpus.allocation import devices, ledger
from gpus.domain.phases import DeviceType, ReservationPhase
from gpus.inventory import classes, cluster_removal
from gpus.models import GPUDevice, Reservation
from tenants import events, records


def holds_in(cluster: Cluster) -> int:
    return GPUDevice.objects.filter(cluster=cluster, type=DeviceType.HELD).count()


@transaction.atomic
def update(cluster: Cluster, values: dict[str, Any], *, actor: str, confirmed: bool = False) -> Cluster:
    """Every change to a cluster's settings comes through here, since one of them ends all holds' protection."""
    locks.lock_cluster(cluster.pk)
    if cluster.is_enforced and values.get("mode") == Mode.OBSERVE and not confirmed:
        _ask_to_confirm(cluster, "In observe mode anyone can take their GPUs", "mode")
    return enrolment.update(cluster, values, actor=actor)


def mode_lag(cluster: Cluster) -> str:
    """How the cluster differs from its mode, until a pass has been seen to install or remove the webhooks."""
    state = PassState.objects.get(cluster=cluster)
    if state.is_enforcing == cluster.is_enforced:
        return ""
    if cluster.is_enforced:
        said = f"{cluster} doesn't enforce yet: no hold is protected until a pass has installed the webhooks."
    else:
        said = f"{cluster} still enforces: new GPU pods are gated or refused until a pass has removed the webhooks."
    if not state.is_in_trouble:
        return said
    said += " Its passes aren't succeeding."
    return said if cluster.is_enforced else f"{said} To remove them yourself: {installing.UNINSTALL_COMMAND}"


def remove(cluster: Cluster, *, actor: str, confirmed: bool = False, force: bool = False) -> list[str]:
    """`force` forgets one that can't be cleaned up. Returns what stays in the cluster, and how to remove it."""
    records.refuse_if_in_use(cluster)
    if not (confirmed or force):
        _ask_to_confirm(cluster, "Removing the cluster releases them", None)
    with pass_state.exclusive(cluster.pk) as lease:
        cleanup = cluster_removal.clean(cluster, lease)
        if cleanup.error and cluster.credentials and not force:
            cause = str(cleanup.error).rstrip(".")
            message = f"Can't clean up {cluster}: {cause}. If it is gone for good, remove it by force."
            raise Conflict("cluster_error", message)
        with ledger.editing(cluster.pk, nudge=False) as edit:
            for reservation in Reservation.objects.filter(cluster=cluster, ended_at=None):
                events.record(reservation, "Cancelled", "Cancelled, as its cluster was removed.", actor=actor)
            while device := GPUDevice.objects.filter(cluster=cluster).first():
                devices.forget(edit, device, actor=actor, why="Released, as its cluster was removed.")
            edit.touched.clear()
            for namespace in cluster.namespaces.all():
                events.record(namespace, "Deleted", "Unassigned, as its cluster was removed.", actor=actor)
            for leftover in cleanup.left_behind:
                events.record(cluster, "LeftBehind", leftover, actor=actor)
            records.delete(cluster, actor=actor, reason="Removed")
    classes.purge()
    return cleanup.left_behind


def _ask_to_confirm(cluster: Cluster, consequence: str, attr: str | None) -> None:
    bookings = Reservation.objects.filter(cluster=cluster, phase=ReservationPhase.BOOKED).count()
    counts = (holds_in(cluster), "held device"), (bookings, "booking")
    if theirs := " and ".join(counted(count, noun) for count, noun in counts if count):
        message = f"Tenants have {theirs} in {cluster}. {consequence}."
        raise Conflict(
            "confirmation_required", f"{message} Confirm to go ahead: ?confirm=true, or --confirm.", attr
        )
