"""The steps that buy a machine. Each returns when it is done, and may be repeated from any point."""

from contextlib import suppress
from datetime import timedelta

import msgspec

from core.encryption import Sealed
from gpus.domain.reasons import NOT_ENFORCED
from tenants import events
from workers.clouds.accounts import LISTING_AGE
from workers.machines import nodes
from workers.machines.bootstrap import cloudinit, discovery, join_tokens, prerequisites, ssh_keys
from workers.machines.bootstrap.cloudinit import Join
from workers.machines.lifecycle.attempt import Attempt, Failed, Obstructed, Vanished, Waiting
from workers.providers import errors
from workers.providers.interface import Instance, Launch

MOST_LAUNCHES = 3
ENDED = ("ending", "gone")


def create_key(attempt: Attempt) -> str:
    machine = attempt.machine
    _wait_unless_enforced(attempt)
    _give_up_if_obstructed(attempt)
    if not machine.public_key:
        private_key, public_key = ssh_keys.new_key_pair()
        attempt.intend(private_key=Sealed.of(private_key), public_key=public_key)
    key = attempt.region, machine.name, machine.public_key
    if (key_id := attempt.provider.find_key(*key)) is None:
        with attempt.creating():
            key_id = attempt.provider.create_key(*key)
    attempt.save(key_id=key_id, unanswered=False)
    return f"Created the key {key_id}."


def create_volumes(attempt: Attempt) -> str:
    machine, wanted = attempt.machine, attempt.blueprint.volumes
    if not wanted or attempt.provider.launch_makes_volumes:
        return "They come with the instance." if wanted else "It has none."
    if (index := len(machine.volume_ids)) < len(wanted):
        _give_up_if_obstructed(attempt)
        with attempt.creating():
            volume_id = attempt.provider.ensure_volume(
                attempt.region, machine.name, index, wanted[index].size_gib
            )
        attempt.save(volume_ids=[*machine.volume_ids, volume_id], unanswered=False)
    if len(machine.volume_ids) < len(wanted):
        raise Waiting(f"Created {len(machine.volume_ids)} of {len(wanted)}.", timedelta())
    return f"Created {', '.join(machine.volume_ids)}."


def launch(attempt: Attempt) -> str:
    machine = attempt.machine
    if not machine.external_id:
        listed, listed_at = attempt.instances()
        if listed:
            attempt.record(min(listed, key=lambda instance: instance.state in ENDED))
        elif machine.unanswered and not attempt.is_settled(listed_at):
            raise Waiting(
                "The launch got no answer. Looking for its instance before buying another.", LISTING_AGE
            )
        elif machine.launches >= MOST_LAUNCHES:
            raise Failed(f"{machine.launches} launches got no answer, and made no instance.")
        else:
            _wait_unless_enforced(attempt)
            _give_up_if_obstructed(attempt)
            request = _prepare_launch(attempt)
            with attempt.creating(launches=machine.launches + 1):
                instance = attempt.provider.launch(request)
            attempt.record(instance)
    return f"Launched {machine.external_id}."


def await_start(attempt: Attempt) -> str:
    if (state := look(attempt).state) != "running":
        raise attempt.wait(
            f"The instance is {state}.", f"The instance was still {state} at the launch deadline."
        )
    return "The instance runs."


def await_address(attempt: Attempt) -> str:
    if not (address := look(attempt).address):
        raise attempt.wait(
            "The instance has none yet.", "The instance had no address at the launch deadline."
        )
    attempt.save(ip_address=address)
    return f"It is at {address}."


def attach_volumes(attempt: Attempt) -> str:
    machine, wanted = attempt.machine, len(attempt.blueprint.volumes)
    if not wanted:
        return "It has none."
    instance = look(attempt)
    if attempt.provider.launch_makes_volumes:
        # Only our own volumes count: a storage driver may have attached a tenant's volume already.
        ours = {volume.id for volume in attempt.provider.volumes(attempt.region, machine.name)}
        attempt.save(volume_ids=[volume_id for volume_id in instance.volume_ids if volume_id in ours])
    missing = [volume_id for volume_id in machine.volume_ids if volume_id not in instance.volume_ids]
    if not missing and len(machine.volume_ids) >= wanted:
        return f"Attached {', '.join(machine.volume_ids)}."
    if missing:
        with suppress(errors.Busy):
            attempt.provider.attach_volume(attempt.region, instance.id, missing[0])
    raise attempt.wait(
        "Not all are attached yet.", "Not all were attached at the launch deadline.", LISTING_AGE
    )


def look(attempt: Attempt, no_older_than: timedelta = LISTING_AGE) -> Instance:
    """The machine's instance, once any duplicate is dealt with."""
    machine = attempt.machine
    listed, _ = attempt.instances(no_older_than)
    alive = [instance for instance in listed if instance.state not in ENDED]
    if len(alive) > 1:
        return _keep_one(attempt, alive)
    instance = next((instance for instance in listed if instance.id == machine.external_id), None)
    # Absence from a listing proves nothing.
    instance = instance or attempt.provider.instance(attempt.region, machine.external_id)
    if instance is None:
        node = nodes.last_seen(attempt.cluster, machine.provider_id)
        if node and node.ready:
            raise Waiting("The provider doesn't show the instance, but its Node is Ready.", no_older_than)
        if not (machine.ready_at or attempt.is_settled()):
            raise Waiting("The provider doesn't show the instance yet.", no_older_than)
    if instance is None or instance.state in ENDED:
        raise Vanished(f"The instance {machine.external_id} ended at the provider.")
    return instance


def issue_token(attempt: Attempt, lasting: timedelta) -> Join:
    machine = attempt.machine
    token = machine.join_token.open() if machine.join_token else join_tokens.new_token()
    try:
        join = discovery.describe(attempt.pool, token)
    except discovery.CannotJoin as error:
        raise Failed(str(error)) from None
    attempt.intend(join_token=Sealed.of(token))
    join_tokens.publish(attempt.pool, machine.name, join, attempt.clock() + lasting)
    attempt.save(join_token_expires_at=attempt.clock() + lasting)
    return join


def _prepare_launch(attempt: Attempt) -> Launch:
    machine, pool, blueprint = attempt.machine, attempt.pool, attempt.blueprint
    join = issue_token(attempt, timedelta(seconds=pool.launch_timeout_seconds + pool.join_timeout_seconds))
    if machine.launch_request and machine.unanswered:
        return msgspec.json.decode(machine.launch_request.open(), type=Launch)
    request = Launch(
        machine=machine.name,
        region=attempt.region,
        size=blueprint.size.name,
        image=blueprint.image,
        user_data=cloudinit.for_machine(blueprint, attempt.provider, machine.name, join),
        key_id=machine.key_id,
        cluster=attempt.cluster.identity or "",
        volume_ids=tuple(machine.volume_ids),
        volume_sizes_gib=tuple(volume.size_gib for volume in blueprint.volumes),
        spot=blueprint.spot,
        options=blueprint.options,
    )
    attempt.intend(launch_request=Sealed.of(msgspec.json.encode(request).decode()))
    return request


def _keep_one(attempt: Attempt, instances: list[Instance]) -> Instance:
    """The one that has joined, or else the one on record."""
    recorded = attempt.machine.external_id
    kept = max(
        instances, key=lambda i: (nodes.find(attempt.cluster, i.provider_id) is not None, i.id == recorded)
    )
    attempt.record(kept)
    attempt.save(ip_address=kept.address)
    for duplicate in instances:
        if duplicate is not kept:
            with suppress(errors.NotFound):
                attempt.provider.delete(attempt.region, "instance", duplicate.id)
            if duplicate.id not in attempt.machine.deleted_ids:
                attempt.save(deleted_ids=[*attempt.machine.deleted_ids, duplicate.id])
                events.record(
                    attempt.machine, "DuplicateDeleted", f"Kept {kept.id} and deleted {duplicate.id}."
                )
    return kept


def _wait_unless_enforced(attempt: Attempt) -> None:
    if not attempt.cluster.is_enforced:
        raise Waiting(NOT_ENFORCED.message, timedelta(seconds=30))


def _give_up_if_obstructed(attempt: Attempt) -> None:
    """Comes before each purchase, since the pool's last look at the cluster may be minutes old."""
    if obstacle := prerequisites.obstacle(attempt.pool, attempt.blueprint):
        prerequisites.record(attempt.pool, obstacle, attempt.clock() + prerequisites.WHILE_IN_DOUBT)
        raise Obstructed(obstacle)
