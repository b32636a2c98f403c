"""The steps that give a machine back. They work from any state, and go on until the provider confirms."""

from datetime import datetime

from clusters.kube import KubeError
from gpus import fleet
from workers.clouds.accounts import LISTING_AGE
from workers.machines import nodes, readiness
from workers.machines.turn import Turn, Waiting
from workers.providers import errors
from workers.providers.interface import Instance, Kind


def drain(turn: Turn) -> str:
    machine, cluster = turn.machine, turn.cluster
    if machine.launches and not machine.external_id:
        # The instance of a launch that got no answer may have joined, and been given work.
        _find_unrecorded(turn)
    # A machine that was never seen to join has no work on it, so a silent cluster needn't keep it billed.
    node = (nodes.find if machine.node else nodes.last_seen)(cluster, machine.provider_id)
    if node is None:
        return "It has no Node."
    if node.name != machine.node:
        turn.save(node=node.name)
    if not fleet.retire(cluster.pk, node.name):
        devices = nodes.device_names(cluster, node.name)
        raise Waiting(f"Blocked by the devices {devices}. Release them, or drain {node.name} to move them.")
    if blockers := nodes.drain(cluster, node):
        raise Waiting(f"Blocked by {blockers}.")
    return f"{node.name} is cordoned and empty."


def delete_instance(turn: Turn) -> str:
    machine = turn.machine
    listed, listed_at = _find_unrecorded(turn)
    if machine.unanswered and not turn.is_settled(listed_at):
        raise Waiting("A request got no answer. Waiting for what it may have created to show.", LISTING_AGE)
    alive = {instance.id for instance in listed if instance.state != "gone"}
    ended = {instance.id for instance in listed} - alive
    _remove(turn, "instance", ({machine.external_id} | alive) - ended - {""})
    return "The provider confirms that it is gone." if machine.external_id else "It had none."


def delete_volumes(turn: Turn) -> str:
    machine = turn.machine
    ends_with_instance = turn.provider.launch_makes_volumes
    if not (turn.blueprint.volumes or machine.volume_ids or ends_with_instance):
        return "It had none."
    listed = turn.provider.volumes(turn.region, machine.name)
    if any(volume.attached for volume in listed):
        # An instance that the provider is late to show may hold it.
        delete_instance(turn)
        raise Waiting("One is still attached.", LISTING_AGE)
    _remove(
        turn,
        "volume",
        {volume.id for volume in listed} | set(() if ends_with_instance else machine.volume_ids),
    )
    return "The provider confirms that they are gone."


def delete_key(turn: Turn) -> str:
    machine = turn.machine
    key_id = machine.key_id
    if machine.public_key and not key_id:
        key_id = turn.provider.find_key(turn.region, machine.name, machine.public_key) or ""
    _remove(turn, "key", {key_id} - {""})
    return "The provider confirms that it is gone." if key_id else "It had none."


def delete_node(turn: Turn) -> str:
    machine = turn.machine
    try:
        readiness.revoke_token(turn)
        if node := machine.provider_id and nodes.find(turn.cluster, machine.provider_id):
            nodes.delete(turn.cluster, node)
    except KubeError as error:
        if not (machine.deadline and turn.clock() >= machine.deadline):
            raise
        # Nothing is billed any more, and a cluster that is gone for good must not keep the row for ever.
        return f"Its Node may remain in the cluster. {error}"
    return "Nothing of it is left in the cluster."


def _find_unrecorded(turn: Turn) -> tuple[list[Instance], datetime]:
    listed, listed_at = turn.instances()
    if listed and not turn.machine.external_id:
        turn.record(listed[0])
    return listed, listed_at


def _remove(turn: Turn, kind: Kind, resource_ids: set[str]) -> None:
    remaining = [
        resource_id for resource_id in sorted(resource_ids) if not _is_removed(turn, kind, resource_id)
    ]
    if remaining:
        raise Waiting(f"Waiting for the provider to confirm that {', '.join(remaining)} is gone.")


def _is_removed(turn: Turn, kind: Kind, resource_id: str) -> bool:
    accepted = turn.machine.deleted_ids
    if resource_id in accepted and not turn.provider.exists(turn.region, kind, resource_id):
        return True
    try:
        turn.provider.delete(turn.region, kind, resource_id)
    except errors.NotFound:
        return resource_id in accepted or turn.is_settled()
    if resource_id in accepted:
        return False
    turn.save(deleted_ids=[*accepted, resource_id])
    return kind != "instance" and not turn.provider.exists(turn.region, kind, resource_id)
