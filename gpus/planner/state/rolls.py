"""Who is in a group, and how many should be."""

from dataclasses import dataclass, field

from clusters.objects.facts import Runnable
from clusters.objects.facts.groups import POD_GROUPS, Membership
from core.wording import listed
from gpus.domain import asks, groups
from gpus.domain.dra import demand
from gpus.domain.ledger_rows import Attachment
from gpus.planner.state import sharers
from gpus.planner.state.snapshot import Snapshot


def has_started(attachment: Attachment | None) -> bool:
    return bool(attachment and (attachment.pod_uid or attachment.unbound_since or attachment.started_at))


@dataclass
class Roll:
    """A group's members, apart from those that have failed or are going."""

    started: list[Runnable] = field(default_factory=list)
    unstarted: list[Runnable] = field(default_factory=list)
    # They have no GPUs of their own, or have done their part.
    bystanders: list[Runnable] = field(default_factory=list)

    @classmethod
    def of(cls, view: Snapshot, key: str) -> "Roll":
        roll, everyone = cls(), [*view.pods.where("group", key), *view.vmis.where("group", key)]
        live = [
            each for each in everyone if each.is_live and not (each.terminating or view.is_reclaimed(each))
        ]
        leaders = sharers.leaders(view, (claim for each in live for claim in demand.claims_of(each)))
        for member in live:
            has_gpus = member.claim_holdup or view.offers.units_in(member.requests)
            if not has_gpus or sharers.leader_of(member, leaders):
                roll.bystanders.append(member)
            elif has_started(view.attachments.first("uid", member.uid)):
                roll.started.append(member)
            else:
                roll.unstarted.append(member)
        # An earlier run under the same name has other owners, and was over before this one began.
        owners = {member.owner.uid for member in live if member.owner}
        since = min(filter(None, (member.created_at for member in live)), default=None)
        for done in (each for each in everyone if each.succeeded and not (each.gone or each.terminating)):
            overlaps = since and done.ended_at and done.ended_at > since
            if overlaps or (done.owner and done.owner.uid in owners):
                roll.bystanders.append(done)
        return roll

    @property
    def settled(self) -> int:
        return len(self.started) + len(self.bystanders)

    @property
    def memberships(self) -> list[Membership]:
        """Those of the members that are there now."""
        everyone = (*self.unstarted, *self.started, *self.bystanders)
        return [each.group for each in everyone if each.group and each.is_live]


def size_of(view: Snapshot, key: str, roll: Roll) -> int | None:
    """None while its PodGroup is missing."""
    sizes: set[int] = set()
    for membership in set(roll.memberships):
        if (kind := POD_GROUPS.get(membership.marker)) is None:
            sizes.add(groups.size_of(membership))
        elif membership.marker in view.unserved_markers:
            if not (key in view.asked_groups or view.is_forecast):
                view.unasked_groups[key] = membership.marker
                return None
            sizes.add(1)
        elif pod_group := view.find(kind, key):
            sizes.add(max(1, pod_group.size))
        else:
            return None
    name = groups.name_in(key)
    if len(sizes) > 1:
        said = f"The members of its group {name} disagree on its size: {listed(sizes)}."
        raise asks.invalid(f"{said} To resize a group, give it a new name.")
    if (size := max(sizes, default=1)) > groups.MAX_SIZE:
        raise asks.invalid(f"Its group {name} has a size of {size}, and the most is {groups.MAX_SIZE}.")
    return size
