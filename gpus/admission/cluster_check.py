"""`gpuplane cluster check`: what is wrong with a cluster, and how to fix it."""

from collections.abc import Iterator, Sequence

from clusters import enrolment, rights
from clusters.enrolment import account
from clusters.kube import Kube, KubeError, connection
from clusters.kube.resources import MUTATING_WEBHOOKS
from clusters.models import Cluster
from clusters.objects.reading import dig
from gpus.admission import enforcement
from gpus.admission.checks import nvidia_runtime, sharing, webhooks, workloads
from gpus.admission.checks.findings import Finding, named, verdict
from gpus.admission.checks.survey import Survey
from gpus.admission.checks.taints import TaintCheck
from gpus.models import GPUClass


def check(cluster: Cluster) -> Iterator[Finding]:
    try:
        api = connection.connect(cluster)
        too_old = enrolment.version_problem(api)
        yield Finding("ok", "reachability", f"{api.configuration.host} answers.")
        yield verdict("version", too_old, "Kubernetes is 1.30 or later.", "error")
        missing = named(account.missing_permissions(api))
        fix = missing and f"gpuplane may not {missing}. {rights.remedy(cluster.name)}"
        lacking = rights.missing_added(api)
        if fix or not lacking:
            yield verdict("permissions", fix, "The service account has all it needs.", "error")
        for right in lacking:
            yield Finding("warning", "permissions", rights.explain([right], cluster.name))
        if not (too_old or missing):
            unreachable, absence = webhooks.unreachable(cluster, api), webhooks.absence(cluster, api)
            are_gone = absence is not None and absence.level == "error"
            if unreachable or not are_gone:
                yield verdict("webhook", unreachable, "The API server can reach gpuplane.", "error")
            if absence:
                yield absence
            survey = Survey(cluster, api, GPUClass.offers(cluster.pk))
            if not are_gone:
                yield from _of_webhooks(api, survey, lacking)
            yield from _of_workloads(survey, lacking)
            yield from _of_dra(survey, lacking)
            yield from _of_nodes(survey)
    except KubeError as error:
        fix = (
            f"Choose Renew credentials in the console, or run `gpuplane cluster add {cluster}` again."
            if error.status
            else "Check the address and any firewall."
        )
        yield Finding("error", "reachability", f"{error} {fix}")


def _of_webhooks(api: Kube, survey: Survey, lacking: Sequence[rights.AddedRight]) -> Iterator[Finding]:
    if rights.RUN_LAST in lacking:
        yield Finding("note", "webhook order", "gpuplane may not list the other mutating webhooks.")
    else:
        later = webhooks.running_later(api.list(MUTATING_WEBHOOKS))
        yield verdict("webhook order", later, "No mutating webhook for new pods sorts after gpuplane's.")
    ours = dig(api.find(MUTATING_WEBHOOKS, enforcement.NAME), "webhooks") or []
    of_tenants = (each for each in survey.namespaces if survey.is_a_tenants(each.name))
    if skipped := webhooks.skipped_by_aks(ours, of_tenants):
        yield Finding("warning", "AKS", skipped)


def _of_workloads(survey: Survey, lacking: Sequence[rights.AddedRight]) -> Iterator[Finding]:
    yield verdict("classes", workloads.uncovered(survey), "Every device resource on the nodes has a class.")
    yield verdict(
        "namespaces", workloads.ownerless(survey), "Every namespace with GPU pods has a tenant or is exempt."
    )
    yield verdict(
        "privileged pods",
        workloads.privileged(survey),
        "Pod Security keeps privileged pods out of tenants' namespaces.",
    )
    yield verdict(
        "exempt namespaces",
        workloads.exempt_users(survey),
        "No exempt namespace is a tenant's, or uses GPUs.",
    )
    ungated = workloads.ungated(survey, may_bind=rights.BIND_PODS not in lacking)
    yield verdict("pending pods", ungated, "No GPU pod waits where gpuplane can't place it.")
    yield verdict(
        "anti-affinity",
        workloads.repelling(survey),
        "No tenant's pod has an anti-affinity for other namespaces.",
    )


def _of_dra(survey: Survey, lacking: Sequence[rights.AddedRight]) -> Iterator[Finding]:
    dra = survey.dra
    yield verdict("DRA devices", dra.uncovered(), "No DRA driver has GPUs without a class.")
    yield verdict("DRA", dra.offered_twice(), "No node has GPUs from both a device plugin and a DRA driver.")
    if rights.DRA in lacking:
        yield Finding(
            "note", "DRA claims", "gpuplane may not read claims or DeviceClasses, so neither was checked."
        )
    else:
        yield verdict("DRA claims", dra.stranded(), "No claim keeps GPUs without a pod.")
        yield verdict("DeviceClasses", dra.device_classes(), "No DeviceClass is missing or unclear.")


def _of_nodes(survey: Survey) -> Iterator[Finding]:
    yield verdict("HAMi", sharing.hami(survey.hami_nodes, survey.pods), "No node or pod uses HAMi.")
    yield verdict("KAI", sharing.kai(survey.kai_pods), "No pod uses KAI's GPU sharing.")
    taints = TaintCheck(survey.offers, survey.gpu_nodes, survey.pods, survey.kubevirts)
    yield verdict("taints", taints.untainted(), "Pods without GPUs are kept off the GPU nodes.")
    yield verdict(
        "tolerations",
        taints.untolerated(),
        "No GPU node's taint keeps off a class, virt-handler or a DaemonSet that has a pod there.",
    )
    yield from nvidia_runtime.findings(survey.nvidia, survey.offers, survey.gpu_nodes)
