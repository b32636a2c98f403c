"""Keeping each VM's claims in step with what the VM declares."""

from collections import Counter
from uuid import UUID

from clusters.objects.facts import Vm
from core.errors import Refusal
from gpus.domain import asks, class_options, instancetypes, ledger_rows
from gpus.domain.ledger_rows import Claim
from gpus.domain.offers import MAX_COUNT, Offer
from gpus.planner.state.plan import Declaration, Plan


def keep_in_step(plan: Plan) -> None:
    view = plan.after
    if not view.serves_vms:
        return
    for owner in view.changed | {claim.owner for claim in view.claims.where("fresh")}:
        if owner.startswith("vm/"):
            _update(plan, owner)


def _update(plan: Plan, owner: str) -> None:
    view = plan.after
    vm = view.vm(owner.removeprefix("vm/"))
    tenant_id = view.settings.tenant_of(vm.namespace) if vm else None
    declared = _declared(plan, vm, tenant_id, owner) if vm and tenant_id else {}
    granted: Counter[Offer] = Counter()
    is_in_flight = False
    for claim in view.claims.where("owner", owner):
        offer = view.offers.by_id[claim.gpu_class_id]
        if _is_in_flight(plan, claim, vm):
            declared.pop(offer, None)
            is_in_flight = True
        elif claim.tenant_id == tenant_id and offer in declared:
            granted[offer] = claim.count
        else:
            plan.drop(claim)
    if not (tenant_id and declared):
        return
    # A claim lets its VM start whatever the quota, so only a check of the quota or a start can raise one.
    granted |= _in_use(plan, owner, tenant_id) if view.settings.enforced else Counter(declared)
    for offer, count in (granted & Counter(declared)).items():
        claim_id = ledger_rows.claim_id(view.settings.cluster_id, owner, offer.id)
        plan.put(Claim(id=claim_id, tenant_id=tenant_id, gpu_class_id=offer.id, owner=owner, count=count))
    if Counter(declared) - granted and not is_in_flight:
        plan.unclaimed.append(Declaration(tenant_id, owner, declared))


def _in_use(plan: Plan, owner: str, tenant_id: UUID) -> Counter[Offer]:
    view, most = plan.after, Counter[Offer]()
    for start in view.attachments.where("key", owner):
        counts: Counter[Offer] = Counter()
        for device in view.devices_of(start) if start.tenant_id == tenant_id else ():
            counts[view.offer(device)] += 0 if device.provisional or device.within_id else device.count
        most |= counts
    return most


def _is_in_flight(plan: Plan, claim: Claim, vm: Vm | None) -> bool:
    """Admitted, but neither shown by the mirror nor yet given up as rejected by a later step."""
    if claim.written_at is None or plan.now >= claim.written_at + plan.after.settings.attachment_grace:
        return False
    if vm and vm.uid == claim.uid:
        return vm.generation < claim.generation
    return claim.uid not in plan.after.departed_vms


def _declared(plan: Plan, vm: Vm, tenant_id: UUID, owner: str) -> dict[Offer, int]:
    view = plan.after
    claims = sorted(view.claims.where("owner", owner), key=lambda claim: claim.generation)
    if vm.instancetype and not view.find(instancetypes.kind_named_by(vm), vm.instancetype) and claims:
        # KubeVirt starts the VM from its own copy of an instancetype that is gone.
        return {view.offers.by_id[c.gpu_class_id]: c.count for c in claims if c.tenant_id == tenant_id}
    held = list(map(view.offer, view.holds_of(vm, tenant_id, plan.now).for_vm))
    # Of the classes that it has claimed, the newest stands.
    had = {(offer := view.offers.by_id[claim.gpu_class_id]).resource: offer for claim in claims}
    shared = [] if asks.is_spot(vm) else list(map(view.offer, view.devices.where("shared_in", vm.namespace)))
    known = view.offers.seen_by(tenant_id, keeping=(offer.id for offer in (*held, *had.values(), *shared)))
    try:
        wanted, *_ = class_options.options(
            vm, known, view.nodes.values, held=held, had=had.values() or shared
        )
    except Refusal:
        return {}
    return {offer: min(count, MAX_COUNT) for offer, count in wanted.items()}
