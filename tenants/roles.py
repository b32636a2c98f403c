"""What each role may do in its tenant. A model that isn't listed is closed to every role."""

from enum import StrEnum


class MemberRole(StrEnum):
    """From the most rights to the fewest."""

    OWNER = "owner"
    MEMBER = "member"
    VIEWER = "viewer"
    BILLING = "billing"


# Each completes "They may".
PURPOSES = {
    MemberRole.OWNER: "order and release GPUs and VMs, issue tokens, set budgets, and manage members",
    MemberRole.MEMBER: "order and release GPUs and VMs, and issue tokens",
    MemberRole.VIEWER: "read everything, and change nothing",
    MemberRole.BILLING: "read statements, budgets, usage, prices, quotas and what is ordered",
}

NONE: frozenset[str] = frozenset()
READ = frozenset({"view"})
ISSUE = READ | {"add", "delete"}
WRITE = ISSUE | {"change"}

MEMBERS = "tenants.member"

# By model, the verbs of: owner, member, viewer, billing.
RIGHTS = {
    "tenants.tenant": (READ, READ, READ, READ),
    MEMBERS: (WRITE, READ, READ, NONE),
    "tenants.token": (ISSUE, ISSUE, READ, NONE),
    "tenants.event": (READ, READ, READ, NONE),
    "tenants.webhook": (WRITE, WRITE, READ, NONE),
    "clusters.cluster": (READ, READ, READ, NONE),
    "clusters.namespace": (READ, READ, READ, NONE),
    "clusters.kubeconfig": (ISSUE, ISSUE, READ, NONE),
    "gpus.gpuclass": (READ, READ, READ, READ),
    "gpus.gpudevice": (WRITE, WRITE, READ, READ),
    "gpus.reservation": (WRITE, WRITE, READ, READ),
    "gpus.workload": (READ, READ, READ, NONE),
    "gpus.incident": (READ, READ, READ, READ),
    "gpus.quota": (READ, READ, READ, READ),
    "gpus.price": (READ, READ, READ, READ),
    "gpus.usagerecord": (READ, READ, READ, READ),
    "gpus.earning": (READ, READ, READ, READ),
    "gpus.statement": (READ, READ, READ, READ),
    "gpus.adjustment": (READ, READ, READ, READ),
    "gpus.budget": (WRITE, READ, READ, READ),
    "workers.workerpool": (WRITE, WRITE, READ, NONE),
    "workers.vm": (WRITE, WRITE, READ, READ),
    "workers.vmimage": (READ, READ, READ, READ),
    "workers.sshkey": (WRITE, WRITE, READ, NONE),
}

_BY_ROLE = {
    role.value: {label: verbs[column] for label, verbs in RIGHTS.items()}
    for column, role in enumerate(MemberRole)
}


def verbs(role: str, label: str) -> frozenset[str]:
    """`label` is a model's, in lower case."""
    return _BY_ROLE.get(role, {}).get(label, NONE)
