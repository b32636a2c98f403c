"""The steps that wait for a machine's Node, and the one that watches it for as long as it serves."""

from collections import Counter
from datetime import timedelta
from typing import Any

from clusters import matching
from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import PODS
from tenants import events
from workers.machines import nodes
from workers.machines.bootstrap import device_plugin, join_tokens
from workers.machines.lifecycle import purchase
from workers.machines.lifecycle.attempt import Attempt, Waiting
from workers.models import MachinePool
from workers.models.blueprints import Blueprint
from workers.terms import NODE_GONE

WATCH_INTERVAL = timedelta(minutes=1)


def await_node(attempt: Attempt) -> str:
    machine = attempt.machine
    purchase.look(attempt)
    node = nodes.find(attempt.cluster, machine.provider_id)
    if node and node.name != machine.node:
        attempt.save(node=node.name)
    if node and node.ready:
        revoke_token(attempt)
        return f"It is the Node {node.name}."
    expires_at, now = machine.join_token_expires_at, attempt.clock()
    if not node and expires_at and machine.deadline and max(expires_at, now) < machine.deadline:
        purchase.issue_token(attempt, machine.deadline - now + WATCH_INTERVAL)
    if node:
        raise attempt.wait(
            f"{node.name} is not Ready yet.", f"{node.name} was not Ready at the join deadline."
        )
    hint = "See /var/log/cloud-init-output.log on the machine."
    raise attempt.wait("No Node has its provider id yet.", f"No Node had joined at the join deadline. {hint}")


def await_gpus(attempt: Attempt) -> str:
    purchase.look(attempt)
    node = nodes.find(attempt.cluster, attempt.machine.provider_id)
    if (lack := shortcoming(attempt, node)) or node is None:
        hint = "Is the GPU driver loaded, and does the device plugin tolerate the pool's taints?"
        if (
            device_plugin.is_used(attempt.blueprint, attempt.pool.gpu_class)
            and device_plugin.NEEDS not in lack
        ):
            hint += f" {device_plugin.NEEDS}"
        raise attempt.wait(lack, f"At the deadline for its GPUs: {lack} {hint}")
    sample = _room_left(attempt.blueprint, node, nodes.pods_on(attempt.cluster, node))
    attempt.save(ready_at=attempt.clock(), idle_since=attempt.clock())
    MachinePool.objects.filter(pk=attempt.pool.pk).update(failures=0, sample_node=sample)
    return f"{node.name} can take GPU work."


def watch(attempt: Attempt) -> str:
    """Never done. A Node that stays broken for as long as a new one may take to join fails its machine."""
    machine = attempt.machine
    purchase.look(attempt, WATCH_INTERVAL)
    node = nodes.find(attempt.cluster, machine.provider_id)
    # One dead card is the planner's business. The machine still earns its keep.
    if not (lack := shortcoming(attempt, node, all_gpus=False)):
        if machine.deadline:
            attempt.save(deadline=None)
        raise Waiting(f"It is the Node {machine.node}.", WATCH_INTERVAL)
    if machine.deadline is None:
        attempt.save(deadline=attempt.clock() + timedelta(seconds=attempt.pool.join_timeout_seconds))
        events.record(machine, "Unhealthy", lack)
    raise attempt.wait(lack, f"{lack} It has not recovered in time.", WATCH_INTERVAL)


def shortcoming(attempt: Attempt, node: Node | None, *, all_gpus: bool = True) -> str:
    """Why the Node can't take GPU work, if it can't."""
    gpu_class, blueprint = attempt.pool.gpu_class, attempt.blueprint
    if node is None:
        return NODE_GONE
    if not node.ready:
        return f"{node.name} is not Ready."
    # A privileged plugin advertises GPUs even if its way of passing them gives a pod none.
    if all_gpus and (objection := device_plugin.objection(attempt.pool, blueprint, node.name)):
        return objection
    if not (gpu_class and all_gpus):
        # MIG and passthrough have names of their own, in the vendor's domain.
        vendor = blueprint.gpu_resource.partition("/")[0]
        named = [name for name in node.allocatable if name.startswith(f"{vendor}/")]
        named += [*node.stocks, *([gpu_class.offer.resource] if gpu_class else [])]
        return "" if any(node.allocatable.get(name) for name in named) else f"{node.name} advertises no GPU."
    resource = gpu_class.offer.resource
    found = node.allocatable.get(resource, 0)
    expected = blueprint.size.gpus if resource == blueprint.gpu_resource else 1
    if found < expected:
        return f"{node.name} advertises {found} {resource}, and should have {expected}."
    if not matching.has_labels(node.labels, gpu_class.node_selector):
        return f"{node.name} doesn't match the node selector of {gpu_class}."
    if gpu_class.dra and not gpu_class.offer.is_served_by(node):
        return f"The devices of {node.name} don't have the attributes of {gpu_class}."
    return ""


def revoke_token(attempt: Attempt) -> None:
    if attempt.machine.join_token:
        join_tokens.revoke(attempt.pool, attempt.machine.join_token.open())
        attempt.save(join_token=None, join_token_expires_at=None, launch_request=None)


def _room_left(blueprint: Blueprint, node: Node, pods: list[Pod]) -> dict[str, Any]:
    """What the next machine of this blueprint will have, once its DaemonSets run."""
    room = Counter(node.allocatable)
    for pod in pods:
        if pod.is_node_bound:
            room.subtract(pod.requests | {PODS: 1})
    return {"digest": blueprint.node_digest, "labels": node.labels, "allocatable": dict(room)}
