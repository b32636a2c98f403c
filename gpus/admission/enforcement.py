"""The webhooks and admission policies that make a hold hold."""

import base64
import hashlib
import json
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import Any
from urllib.parse import urlsplit

from django.utils import timezone

from clusters import webhook_keys
from clusters.enrolment import certificates
from clusters.models import Cluster
from clusters.objects import Json, names
from gpus.admission import aks, claim_policy, deletion_policy
from gpus.domain.dra.catalogue import Guarded
from gpus.domain.dra_source import is_from_dra
from gpus.domain.offers import Offers

API = "admissionregistration.k8s.io/v1"
NAME = "gpuplane"
POLICIES = ("gpuplane-gate", "gpuplane-attachment", "gpuplane-binding")
TIMEOUT_SECONDS = 15
SHORT_TIMEOUT_SECONDS = 5
# What keeps the longest names within the size of one expression, and of one object.
STRAYS_PER_CHECK = 200
MOST_STRAYS = 4000
_BINDINGS = ("pods/binding", "bindings")
_IS_A_BINDING = "request.kind.kind == 'Binding'"
# Schedulers sign in under many names. They may bind in every namespace, which no tenant may.
_IS_A_SCHEDULER = (
    "authorizer.group('').resource('pods').subresource('binding').check('create').allowed()"
    " && !authorizer.group('*').resource('*').check('*').allowed()"
)
_ONLY_SCHEDULERS = (
    "Only the cluster's scheduler may bind pods in a tenant's namespace. "
    "If this is one, the hoster adds its user to the cluster's schedulers in gpuplane."
)
_VMIS = ("kubevirt.io", "virtualmachineinstances")
_NO_DRA = Guarded()

# A message, and the expression that must hold or else the request is refused with it.
Check = tuple[str, str]


def manifests(
    cluster: Cluster,
    offers: Offers,
    tenant_namespaces: Collection[str],
    strays: Sequence[str] = (),
    dra: Guarded = _NO_DRA,
) -> list[Json]:
    """Webhooks first: a policy refuses the pods that its webhook didn't gate.

    `strays` are the GPU pods, as namespace/name, that wait outside the gate. Only gpuplane may bind those.
    """
    guarded = _selector("NotIn", cluster.all_exempt_namespaces)
    tenants = guarded if cluster.default_tenant_id else _selector("In", tenant_namespaces)
    # JSON strings and lists are CEL too, which keeps names as data.
    wanted = json.dumps(sorted({*filterfalse(is_from_dra, offers.resources), *dra.resource_names}))
    gpu_pod = _asks_for(wanted)
    gate = f"{{0}}.spec.?schedulingGates.orValue([]).exists(g, g.name == '{names.GATE}')".format
    stamp = f"{{0}}.metadata.?annotations[?'{names.ATTACHMENT}'].orValue('')".format
    keeps_gate = f"!{gate('oldObject')} || {gate('object')}"
    keeps_stamp = f"{stamp('object')} == {stamp('oldObject')}"
    spot = f"{{0}}.metadata.?annotations[?'{names.SPOT}'].orValue('')".format
    keeps_spot = f"({stamp('oldObject')} == '' || {spot('object')} == {spot('oldObject')})"
    is_us = f"request.userInfo.username == {json.dumps(cluster.username)}"
    is_changed = (
        "oldObject == null || object.spec.?template != oldObject.spec.?template"
        " || object.spec.?instancetype != oldObject.spec.?instancetype"
    )

    # The API server would refuse nearly all such edits, so no ordinary one waits for gpuplane.
    undoes_ours = (
        f"{stamp('oldObject')} != '' && ("
        "oldObject.spec.?tolerations.orValue([]).exists(t, !(t in object.spec.?tolerations.orValue([])))"
        f" || (!{gate('oldObject')} && object.spec.?affinity != oldObject.spec.?affinity)"
        " || object.spec.?topologySpreadConstraints != oldObject.spec.?topologySpreadConstraints)"
    )

    def or_claims(asks_for_gpus: str, spec: str = "object.spec") -> str:
        """Only gpuplane can tell whether a claim is for GPUs."""
        return asks_for_gpus + f" || size({spec}.?resourceClaims.orValue([])) > 0" * bool(dra.drivers)

    def hook(path: str, matched: Json, *conditions: str, **fields: Any) -> Json:
        return (
            webhook(cluster, path, matched, namespaceSelector=guarded)
            | fields
            | {
                "matchConditions": [
                    {"name": f"match-{n}", "expression": cel} for n, cel in enumerate(conditions)
                ]
            }
        )

    again = {"reinvocationPolicy": "IfNeeded"}
    fails_open = {"failurePolicy": "Ignore", "timeoutSeconds": SHORT_TIMEOUT_SECONDS}
    vm_rule = rule(["CREATE", "UPDATE"], "kubevirt.io", "virtualmachines")
    in_template = or_claims(_guest_asks_for("object.spec.template", wanted), "object.spec.template.?spec")
    template_asks = f"has(object.spec.template) && ({in_template})"
    validating = [
        hook("vms", vm_rule, is_changed, template_asks),
        # Most instancetypes have no GPU, and such a VM must be writable while gpuplane is down.
        hook(
            "vms",
            vm_rule,
            is_changed,
            f"has(object.spec.instancetype) && !({template_asks})",
            name="instancetypes.gpuplane.io",
            **fails_open,
        ),
    ]
    if offers.have_caps:
        validating.append(
            hook("pods", rule(["UPDATE"], "", "pods/resize"), or_claims(gpu_pod), name="resizes.gpuplane.io")
        )
    edits = (
        [rule(["UPDATE"], "", "pods", "pods/status"), rule(["UPDATE"], *_VMIS)],
        [
            (f"Only gpuplane may remove the gate {names.GATE}.", keeps_gate),
            (f"Only gpuplane may change {names.ATTACHMENT}.", keeps_stamp),
            (f"{names.SPOT} can't change once a GPU workload exists. Create it again.", keeps_spot),
        ],
        f"{is_us} || (({keeps_gate}) && {keeps_stamp} && {keeps_spot})",
    )
    if dra.drivers:
        is_a_scheduler = (
            f"request.userInfo.username in {json.dumps(cluster.schedulers)} || ({_IS_A_SCHEDULER})"
        )
        rules, checks, unless = edits
        of_claims = rule(["CREATE", "UPDATE"], "resource.k8s.io", "resourceclaims", "resourceclaims/status")
        edits = (
            [*rules, of_claims],
            claim_policy.beside(checks, dra.drivers, is_a_scheduler),
            f"({claim_policy.IS_A_CLAIM} ? {is_us} : ({unless}))",
        )
    return [
        configuration(
            "Mutating",
            names.LAST_WEBHOOKS,
            hook("pods", rule(["CREATE"], "", "pods"), or_claims(f"{_annotated('object')} || {gpu_pod}"))
            | again,
            hook("vmis", rule(["CREATE"], *_VMIS), or_claims(_guest_asks_for("object", wanted))) | again,
        ),
        configuration(
            "Mutating", NAME, hook("pod-edits", rule(["UPDATE"], "", "pods"), undoes_ours, **fails_open)
        ),
        configuration("Validating", NAME, *validating),
        *_policy("gpuplane-gate", guarded, *_gate_checks(gpu_pod, gate("object"), is_us, strays)),
        *_policy("gpuplane-attachment", guarded, *edits),
        *_policy("gpuplane-binding", tenants, *_node_checks(cluster)),
    ]


def digest(objects: list[Json]) -> str:
    return hashlib.sha256(json.dumps(objects, sort_keys=True).encode()).hexdigest()


def key_period(cluster: Cluster) -> int:
    return webhook_keys.period_at(timezone.now(), cluster.oldest_webhook_period)


def refuse_keys_before(cluster: Cluster, period: int) -> None:
    if cluster.oldest_webhook_period < period:
        behind = Cluster.objects.filter(pk=cluster.pk, oldest_webhook_period__lt=period)
        behind.update(oldest_webhook_period=period)


def configuration(kind: str, name: str, *webhooks: Json) -> Json:
    bare = _object(f"{kind}WebhookConfiguration", name, annotations=aks.OPT_OUT)
    return bare | {"webhooks": list(webhooks)}


def webhook(cluster: Cluster, path: str, matched: Json, **selectors: Json) -> Json:
    return {
        "name": f"{path}.gpuplane.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Fail",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "clientConfig": _address(cluster, path)
        | {"caBundle": base64.b64encode(certificates.bundle().encode()).decode()},
        "rules": [matched],
        **selectors,
    }


def rule(operations: list[str], group: str, *resources: str) -> Json:
    return {
        "operations": operations,
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": list(resources),
    }


def _address(cluster: Cluster, path: str) -> Json:
    key = webhook_keys.key_for(cluster.webhook_secret.open(), key_period(cluster))
    full = f"{cluster.webhook_url}/{cluster.name}/{key}/{path}"
    url = urlsplit(full)
    labels = (url.hostname or "").split(".")
    if len(labels) == 3 and labels[2] == "svc":
        # The API server can't resolve a Service's name, but it can follow a reference to one.
        return {
            "service": {"name": labels[0], "namespace": labels[1], "port": url.port or 443, "path": url.path}
        }
    return {"url": full}


def _object(kind: str, name: str, **metadata: Json) -> Json:
    return {
        "apiVersion": API,
        "kind": kind,
        "metadata": {"name": name, "labels": names.MANAGED_BY, **metadata},
    }


def _selector(operator: str, namespaces: Collection[str]) -> Json:
    if not namespaces:
        # Every namespace has this label, so the selector matches none.
        return {"matchExpressions": [{"key": names.NAMESPACE_NAME, "operator": "DoesNotExist"}]}
    return {
        "matchExpressions": [
            {"key": names.NAMESPACE_NAME, "operator": operator, "values": sorted(namespaces)}
        ]
    }


def _gate_checks(
    gpu_pod: str, is_gated: str, is_us: str, strays: Sequence[str]
) -> tuple[list[Json], list[Check], str]:
    creates = [rule(["CREATE"], "", "pods")]
    must_wait = (
        "A GPU pod must wait at gpuplane's scheduling gate, and gpuplane's webhook didn't put this one there. "
        "If that lasts, ask the hoster to run `gpuplane cluster check`."
    )
    if not strays:
        return creates, [(must_wait, f"!({gpu_pod})")], is_gated
    is_binding, pod = _IS_A_BINDING, "request.namespace + '/' + object.metadata.name"
    barred = "This GPU pod was made before gpuplane's gate, so gpuplane binds it once it has its GPUs."
    starts = range(0, min(len(strays), MOST_STRAYS), STRAYS_PER_CHECK)
    parts = (json.dumps(strays[start : start + STRAYS_PER_CHECK]) for start in starts)
    checks = [(barred, f"!({is_binding}) || !({pod} in {part})") for part in parts]
    return (
        [*creates, rule(["CREATE"], "", *_BINDINGS)],
        [(must_wait, f"{is_binding} || !({gpu_pod})"), *checks],
        f"({is_binding} ? {is_us} : {is_gated})",
    )


def _node_checks(cluster: Cluster) -> tuple[list[Json], list[Check], str]:
    """Of how a tenant's pod comes onto a node, and how it leaves."""
    is_trusted = f"request.userInfo.username in {json.dumps([*cluster.schedulers, cluster.username])}"
    return (
        [rule(["CREATE"], "", *_BINDINGS, "pods/eviction"), rule(["DELETE"], "", "pods")],
        [
            (_ONLY_SCHEDULERS, f"!({_IS_A_BINDING}) || ({_IS_A_SCHEDULER})"),
            *((message, f"{_IS_A_BINDING} || {cel}") for message, cel in deletion_policy.CHECKS),
        ],
        f"{is_trusted} || (!({_IS_A_BINDING}) && {deletion_policy.IS_USUAL})",
    )


def _policy(name: str, namespaces: Json, rules: list[Json], checks: list[Check], unless: str) -> list[Json]:
    """`unless` lets the usual request through. The API server evaluates that for less than the checks."""
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [{"name": "unusual", "expression": f"!({unless})"}],
        "validations": [
            {"expression": cel, "message": message, "reason": "Forbidden"} for message, cel in checks
        ],
    }
    binding = {
        "policyName": name,
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": namespaces},
    }
    return [
        _object("ValidatingAdmissionPolicy", name) | {"spec": spec},
        _object("ValidatingAdmissionPolicyBinding", name) | {"spec": binding},
    ]


def _annotated(obj: str) -> str:
    return f"{obj}.?metadata.?annotations.orValue({{}}).exists(a, a in ['{names.DEVICES}', '{names.GPUS}'])"


def _names_one(amounts: str, wanted: str) -> str:
    # Charts often ask for 0 of a GPU, and such a pod must start while gpuplane is down.
    return f"{wanted}.exists(r, string({amounts}[?r].orValue('0')) != '0')"


def _asks_for(wanted: str) -> str:
    # An extended resource must have a limit, so requests need no look.
    in_container = _names_one("c.?resources.?limits", wanted)
    return (
        f"(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c, {in_container})"
        f" || {_names_one('object.spec.?overhead', wanted)}"
    )


def _guest_asks_for(obj: str, wanted: str) -> str:
    domain = f"{obj}.?spec.?domain"
    entries = f"({domain}.?devices.?gpus.orValue([]) + {domain}.?devices.?hostDevices.orValue([]))"
    amounts = (_names_one(f"{domain}.?resources.?{part}", wanted) for part in ("limits", "requests"))
    return " || ".join(
        [_annotated(obj), f"{entries}.exists(d, d.?deviceName.orValue('') in {wanted})", *amounts]
    )
