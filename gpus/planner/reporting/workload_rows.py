"""The row that tells a tenant how one GPU pod or VM is doing."""

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from gpus.domain import asks, groups
from gpus.domain.ledger_rows import Workload, derived_id
from gpus.planner.reporting import workload_states
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan


def row_of(plan: Plan, key: str, instance: Runnable | None) -> Workload | None:
    view = plan.after
    vm = view.vm(key.removeprefix("vm/"))
    if (subject := vm or instance) is None:
        return None
    attachment = view.attachments.first("uid", instance.uid) if instance else None
    tenant_id = view.settings.tenant_of(subject.namespace) or (attachment.tenant_id if attachment else None)
    if attachment and attachment.tenant_id != tenant_id:
        # The namespace has changed hands, and its new tenant sees nothing of the former one's.
        attachment = None
    wait = plan.waits.get(instance.uid) if instance else None
    if not (tenant_id or wait):
        return None
    # The workload's devices, or else the holds that it may use.
    own = view.devices_of(attachment) if attachment else []
    if attachment and not own and isinstance(instance, Pod):
        leader = sharers.own_leader(view, instance)
        own = sharers.devices_of(view, leader) if leader else []
    if tenant_id and not attachment:
        own = view.holds_of(subject, tenant_id, plan.now).all
    devices = sorted((view.devices.get(device.within_id) or device).name for device in own)
    is_held_up = wait and any(pod.claim_holdup for pod in view.pods.where("key", key))
    if not (
        devices or is_held_up or any(asks.wants_gpus(part, view.offers) for part in (vm, instance) if part)
    ):
        return None
    if instance:
        state = workload_states.of_instance(view, instance, vm, attachment, wait)
    else:
        state = workload_states.of_vm_without_instance(view, key, vm)
    return Workload(
        id=derived_id(view.settings.cluster_id, "workload", key),
        tenant_id=tenant_id,
        kind=names.VM if vm else names.POD if isinstance(subject, Pod) else names.VMI,
        namespace=subject.namespace,
        name=subject.name,
        uid=subject.uid,
        devices=devices,
        phase=state.phase,
        reason=state.reason,
        message=state.message,
        changed_at=plan.now,
        group=groups.name_in(groups.key_of(instance or subject)),
        spot=any(device.spot for device in own) if attachment else asks.is_spot(instance or subject),
        instance_uid=instance.uid if instance else "",
        controller=subject.owner.kind[:63] if subject.owner else "",
    )
