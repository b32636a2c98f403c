"""`gpuplane cluster check`: what is wrong with a cluster, and how to fix it."""

import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from clusters import enrolment, kube, matching, rights, webhook_keys
from clusters.enrolment import account
from clusters.kube import Kube, KubeError, connection, resource_of
from clusters.mirror import kind_of, listing
from clusters.mirror.kinds import DRA_KINDS
from clusters.models import Cluster
from clusters.objects import facts, names
from clusters.objects.reading import dig
from core.wording import counted, some
from gpus.admission import enforcement
from gpus.admission.dra_check import DraCheck
from gpus.admission.wsgi import PROBE_ANSWER
from gpus.domain.dra.translation import Translator
from gpus.domain.offers import Offers, uncovered_resources
from gpus.models import GPUClass

PROBE = "gpuplane-probe"
PROBE_SECONDS = 10


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "warning", "error"]
    subject: str
    message: str


def check(cluster: Cluster) -> Iterator[Finding]:
    try:
        api = connection.connect(cluster)
        too_old = enrolment.version_problem(api)
        yield Finding("ok", "reachability", f"{api.configuration.host} answers.")
        yield _unless(too_old, "error", "version", "Kubernetes is 1.30 or later.")
        missing = _some(account.missing_permissions(api))
        fix = missing and f"gpuplane may not {missing}. {rights.remedy(cluster.name)}"
        lacking = rights.missing_added(api)
        if fix or not lacking:
            yield _unless(fix, "error", "permissions", "The service account has all it needs.")
        for right in lacking:
            yield Finding("warning", "permissions", rights.explain([right], cluster.name))
        if not (too_old or missing):
            yield _unless(_probe(cluster, api), "error", "webhook", "The API server can reach gpuplane.")
            may_bind = rights.BIND_PODS not in lacking
            yield from _Survey(cluster, api, GPUClass.offers(cluster.pk), may_bind=may_bind).findings()
    except KubeError as error:
        fix = (
            f"Choose Renew credentials in the console, or run `gpuplane cluster add {cluster}` again."
            if error.status
            else "Check the address and any firewall."
        )
        yield Finding("error", "reachability", f"{error} {fix}")


def _unless(problem: str, level: Literal["warning", "error"], subject: str, fine: str) -> Finding:
    return Finding(level, subject, problem) if problem else Finding("ok", subject, fine)


def _some(items: Iterable[str]) -> str:
    return some(sorted(set(items)), 8)


def _probe(cluster: Cluster, api: Kube) -> str:
    """Installs, for a moment, a webhook that matches only our own dry run."""
    labels = {"gpuplane.io/probe": secrets.token_hex(8)}
    matched = enforcement.rule(["CREATE"], "", "namespaces")
    hook = enforcement.webhook(cluster, "probe", matched, objectSelector={"matchLabels": labels})
    configuration = enforcement.configuration("Validating", PROBE, hook)
    api.put(configuration)
    try:
        deadline = time.monotonic() + PROBE_SECONDS
        while time.monotonic() < deadline:
            api.create(
                kube.NAMESPACES, {"metadata": {"generateName": f"{PROBE}-", "labels": labels}}, dryRun="All"
            )
            time.sleep(0.2)
        return "The API server didn't call a new webhook. Is its ValidatingAdmissionWebhook plugin on?"
    except KubeError as error:
        if PROBE_ANSWER in str(error):
            return ""
        cause = webhook_keys.hidden_in(str(error))
        return (
            f"The API server can't reach {cluster.webhook_url}: {cause}. Start `gpuplane serve`, and set "
            "GPUPLANE_ADMISSION_URL or the cluster's admission_url to an address that the API server can reach."
        )
    finally:
        api.delete(resource_of(configuration), PROBE)


class _Survey:
    """Reads the cluster itself, so it works before any watcher has run."""

    def __init__(self, cluster: Cluster, api: Kube, offers: Offers, *, may_bind: bool) -> None:
        self.cluster, self.api, self.offers, self.may_bind = cluster, api, offers, may_bind
        translator, kinds = Translator(offers), (kind_of(facts.Node), kind_of(facts.Pod), *DRA_KINDS)
        found = translator.translate(each for kind in kinds for each in listing.fetch(api, kind).found)
        pods = [each for each in found if isinstance(each, facts.Pod)]
        self.nodes, self.dra = list(translator.nodes.values()), DraCheck(api, translator)
        self.repelling = [pod for pod in pods if pod.is_live and pod.scheduling.anti_affinity]
        self.gpu_pods = [pod for pod in pods if pod.is_live and offers.units_in(pod.requests)]
        self.gpu_nodes = [
            node for node in self.nodes if any(offer.is_served_by(node) for offer in offers.all)
        ]
        self.assigned = set(cluster.namespaces.values_list("name", flat=True))
        self.exempt = cluster.all_exempt_namespaces

    def findings(self) -> Iterator[Finding]:
        checks = [
            (self._uncovered, "classes", "Every device resource on the nodes has a class."),
            (self._ownerless, "namespaces", "Every namespace with GPU pods has a tenant or is exempt."),
            (
                self._privileged,
                "privileged pods",
                "Pod Security keeps privileged pods out of tenants' namespaces.",
            ),
            (self._exempt_users, "exempt namespaces", "No exempt namespace is a tenant's, or uses GPUs."),
            (self.dra.uncovered, "DRA devices", "No DRA driver has GPUs without a class."),
            (self.dra.offered_twice, "DRA", "No node has GPUs from both a device plugin and a DRA driver."),
            (self.dra.stranded, "DRA claims", "No claim keeps GPUs without a pod."),
            (self.dra.device_classes, "DeviceClasses", "No DeviceClass is missing or unclear."),
            (self._ungated, "pending pods", "No GPU pod waits where gpuplane can't place it."),
            (self._repelling, "anti-affinity", "No tenant's pod has an anti-affinity for other namespaces."),
            (self._untainted, "taints", "Pods without GPUs are kept off the GPU nodes."),
        ]
        for problem, subject, fine in checks:
            yield _unless(problem(), "warning", subject, fine)
        yield Finding(
            "note",
            "container runtime",
            "gpuplane can't see whether the runtime hands GPUs to pods that didn't ask. With NVIDIA's toolkit, "
            "set accept-nvidia-visible-devices-envvar-when-unprivileged = false.",
        )

    def _uncovered(self) -> str:
        found = _some(
            f"{name} ({counted(len(nodes), 'node')})"
            for name, nodes in uncovered_resources(self.nodes, self.offers).items()
        )
        return found and f"No class covers {found}. Until one does, it is neither sold nor guarded."

    def _ownerless(self) -> str:
        ownerless = _some({pod.namespace for pod in self.gpu_pods} - self.assigned - self.exempt)
        if not ownerless or self.cluster.default_tenant_id:
            return ""
        return (
            f"Enforcing refuses new GPU pods in {ownerless}. Assign or exempt each, or set a default tenant."
        )

    def _privileged(self) -> str:
        label = "pod-security.kubernetes.io/enforce"
        lax = _some(
            name
            for namespace in self.api.list(kube.NAMESPACES)
            if (name := namespace["metadata"]["name"]) in self.assigned
            and dig(namespace, "metadata", "labels", label) not in ("baseline", "restricted")
        )
        return lax and (
            f"A privileged pod can use any GPU on its node, and no label forbids one in {lax}. "
            f"Label each {label}=baseline, unless another policy does that job."
        )

    def _exempt_users(self) -> str:
        found = _some(self.exempt & (self.assigned | {pod.namespace for pod in self.gpu_pods}))
        return (
            found
            and f"Pods in {found} bypass the gate and can take held GPUs. Keep tenants and GPU work out of there."
        )

    def _ungated(self) -> str:
        """Enforcing bars the scheduler from a pod that was made before the gate, and gpuplane binds it."""
        waiting = (pod for pod in self.gpu_pods if not pod.node and pod.namespace not in self.exempt)
        strays = [p for p in waiting if names.GATE not in p.gates and names.ATTACHMENT not in p.annotations]
        if self.cluster.is_enforced and self.may_bind:
            found = _some(pod.key for pod in strays if pod.device_asks)
            return found and f"{found} asked for DRA devices before the gate. Delete and create them again."
        found = _some(pod.key for pod in strays)
        if not found:
            return ""
        if self.cluster.is_enforced:
            return (
                f"gpuplane can't start {found}, created before the gate, without the right to create "
                f"pods/binding. {rights.remedy(self.cluster.name)} Or delete and create them again."
            )
        then = "gpuplane then places them" if self.may_bind else "Then delete and create them again"
        return f"{found} can take a held GPU until the cluster is enforced. {then}."

    def _repelling(self) -> str:
        """gpuplane may not read ResourceQuotas, so this looks for the pods that one would have refused."""
        has_default = bool(self.cluster.default_tenant_id)
        found = _some(
            pod.key
            for pod in self.repelling
            if pod.namespace in self.assigned or (has_default and pod.namespace not in self.exempt)
            if any(map(matching.names_namespaces, pod.scheduling.anti_affinity))
        )
        return found and (
            f"The anti-affinity of {found} can keep other tenants' pods from their holds. Delete each, and give "
            "every tenant's namespace a ResourceQuota of 0 pods with the scope CrossNamespacePodAffinity."
        )

    def _untainted(self) -> str:
        found = _some(node.name for node in self.gpu_nodes if matching.tolerates([], node.taints))
        return found and (
            f"Pods without GPUs can use up the CPU and memory that holds need on {found}. Only a taint keeps "
            "them off: taint those nodes, and give their classes the toleration."
        )
