"""The Deployment that a worker pool stands for. It declares only what the pool sets."""

from clusters import matching
from clusters.objects import Json, names
from workers.models import WorkerPool
from workers.terms import INSTALLATION_LABEL


def manifest(pool: WorkerPool, tag: str) -> Json:
    selector = {names.WORKER_POOL: pool.name}
    labels = selector | names.MANAGED_BY
    asked = {names.GPUS: f"{pool.gpu_class}={pool.gpus_per_worker}"} if pool.gpu_class else {}
    asked |= {names.SPOT: "true"} if pool.spot else {}
    spec = {
        "replicas": pool.replicas,
        "selector": {"matchLabels": selector},
        "template": {"metadata": _set(labels=labels, annotations=asked), "spec": _pod(pool)},
    }
    if pool.gpu_class:
        # A surge pod would need GPUs beyond the pool's claim.
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": pool.name,
            "namespace": pool.namespace.name,
            "labels": labels | {INSTALLATION_LABEL: tag},
        },
        "spec": spec,
    }


def belongs_to(pool: WorkerPool, live: Json, tag: str) -> bool:
    marks = {INSTALLATION_LABEL: tag, names.WORKER_POOL: pool.name}
    meta = live["metadata"]
    return meta["uid"] == pool.deployment_uid or matching.has_labels(meta.get("labels", {}), marks)


def _pod(pool: WorkerPool) -> Json:
    template = pool.template
    scratch = {"name": "scratch", "emptyDir": _set(sizeLimit=pool.scratch_size)}
    return {"automountServiceAccountToken": False, "containers": [_container(pool)]} | _set(
        volumes=pool.scratch_path and [scratch],
        nodeSelector=template.get("node_selector"),
        tolerations=template.get("tolerations"),
        priorityClassName=template.get("priority_class_name"),
        affinity=_set(nodeAffinity=template.get("node_affinity")),
    )


def _container(pool: WorkerPool) -> Json:
    resources = pool.template.get("resources", {})
    # A DRA class has no name to ask by. Admission gives each pod a claim.
    resource_name = pool.gpu_class.resource_name if pool.gpu_class else ""
    gpus = {resource_name: pool.gpus_per_worker} if resource_name else {}
    return _set(
        name="worker",
        image=pool.image,
        command=pool.command,
        args=pool.args,
        # Sorted, because PostgreSQL doesn't keep the order of keys, and a new order would restart the pods.
        env=[{"name": name, "value": value} for name, value in sorted(pool.env.items())],
        volumeMounts=pool.scratch_path and [{"name": "scratch", "mountPath": pool.scratch_path}],
        resources=_set(
            requests=_as_text(resources.get("requests", {})),
            limits=_as_text(resources.get("limits", {}) | gpus),
        ),
    )


def _as_text(amounts: Json) -> Json:
    return {name: str(amount) for name, amount in amounts.items()}


def _set(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
