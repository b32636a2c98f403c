"""The ways in which a pod can get round a hold. Each check returns its problem, or nothing."""

from clusters import matching, rights
from clusters.managed.manifests import POD_SECURITY, SAFE_LEVELS
from clusters.objects import names
from core.wording import counted
from gpus.admission.checks.findings import named
from gpus.admission.checks.survey import Survey
from gpus.domain.uncovered import uncovered_resources


def uncovered(survey: Survey) -> str:
    found = named(
        f"{name} ({counted(len(nodes), 'node')})"
        for name, nodes in uncovered_resources(survey.nodes, survey.offers).items()
    )
    return found and f"No class covers {found}. Until one does, it is neither sold nor guarded."


def ownerless(survey: Survey) -> str:
    ownerless = named({pod.namespace for pod in survey.gpu_pods} - survey.assigned - survey.exempt)
    if not ownerless or survey.cluster.default_tenant_id:
        return ""
    return f"Enforcing refuses new GPU pods in {ownerless}. Assign or exempt each, or set a default tenant."


def privileged(survey: Survey) -> str:
    lax = named(
        namespace.name
        for namespace in survey.namespaces
        if namespace.name in survey.assigned and namespace.labels.get(POD_SECURITY) not in SAFE_LEVELS
    )
    return lax and (
        f"A privileged pod can use any GPU on its node, and no label forbids one in {lax}. "
        f"Label each {POD_SECURITY}=baseline, unless another policy does that job."
    )


def exempt_users(survey: Survey) -> str:
    found = named(survey.exempt & (survey.assigned | {pod.namespace for pod in survey.gpu_pods}))
    return (
        found
        and f"Pods in {found} bypass the gate and can take held GPUs. Keep tenants and GPU work out of there."
    )


def ungated(survey: Survey, *, may_bind: bool) -> str:
    """Enforcing bars the scheduler from a pod that was made before the gate, and gpuplane binds it."""
    waiting = (pod for pod in survey.gpu_pods if not pod.node and pod.namespace not in survey.exempt)
    strays = [p for p in waiting if names.GATE not in p.gates and names.ATTACHMENT not in p.annotations]
    if survey.cluster.is_enforced and may_bind:
        found = named(pod.key for pod in strays if pod.device_asks)
        return found and f"{found} asked for DRA devices before the gate. Delete and create them again."
    found = named(pod.key for pod in strays)
    if not found:
        return ""
    if survey.cluster.is_enforced:
        return (
            f"gpuplane can't start {found}, created before the gate, without the right to create "
            f"pods/binding. {rights.remedy(survey.cluster.name)} Or delete and create them again."
        )
    then = "gpuplane then places them" if may_bind else "Then delete and create them again"
    return f"{found} can take a held GPU until the cluster is enforced. {then}."


def repelling(survey: Survey) -> str:
    """gpuplane may not read ResourceQuotas, so this looks for the pods that one would have refused."""
    found = named(
        pod.key
        for pod in survey.pods
        if survey.is_a_tenants(pod.namespace)
        if any(map(matching.names_namespaces, pod.scheduling.anti_affinity))
    )
    return found and (
        f"The anti-affinity of {found} can keep other tenants' pods from their holds. Delete each, and give "
        "every tenant's namespace a ResourceQuota of 0 pods with the scope CrossNamespacePodAffinity."
    )
