from clusters.models import Cluster
from gpus.models import GPUClass, GPUDevice, Node, Reservation
from tenants.models import Tenant


def cases(rows):
    tenant, gpu_class = rows[Tenant].pk, rows[GPUClass].pk
    return {
        (Cluster, "add"): ({"name": "west", "kubeconfig": "- a"}, "This is not a kubeconfig"),
        (Cluster, "reconcile"): ({}, "A full pass is on its way"),
        (Cluster, "check"): ({}, "The cluster has no credentials"),
        (Cluster, "mode"): ({}, "Changed mode to observe"),
        (Cluster, "edit"): ({"exempt_namespaces": "- infra"}, "<pre>- infra</pre>"),
        (Cluster, "renew"): ({"kubeconfig": "{"}, "This is not valid YAML"),
        (Cluster, "delete"): ({}, "still has"),
        **{(Node, verb): ({}, "The cluster has no credentials") for verb in ("cordon", "uncordon", "drain")},
        (Node, "quarantine"): ({"reason": "Fan noise"}, "Why: Fan noise"),
        (Node, "restore"): ({}, "neither quarantined nor Degraded"),
        (GPUDevice, "force-release"): ({}, "Released by force."),
        (GPUDevice, "add"): (
            {"tenant": tenant, "name": "more", "gpu_class": gpu_class},
            "Ordered 1 acme-class",
        ),
        (GPUDevice, "move"): ({"node": "spare"}, "asked to move it"),
        (GPUDevice, "hold"): ({}, "It is now held"),
        (GPUDevice, "edit"): ({"expires_at": "2099-01-01T10:00"}, "Changed expires at to 2099-01-01 10:00"),
        (GPUDevice, "share"): ({"overflow": []}, "Only a shared hold"),
        (GPUDevice, "lend"): ({"lend": "on"}, "On, with 0 GPUs borrowed now"),
        (Reservation, "lend"): ({"lend": "on"}, "is over. Make another."),
        (GPUDevice, "promote"): ({}, "has no place in a queue"),
        (Reservation, "add"): (
            {"tenant": tenant, "name": "more", "gpu_class": gpu_class, "namespace": "acme-space"}
            | {"nodes": 2, "gpus_per_node": 4},
            "Asked for 2 nodes with 4 acme-class GPUs",
        ),
        (Reservation, "extend"): ({"ends_at": "2099-01-01T10:00"}, "is over. Make another."),
        (Reservation, "overflow"): ({"overflow": []}, "is over. Make another."),
        **{(Reservation, verb): ({}, "Nothing here yet") for verb in ("release", "cancel", "delete")},
        (GPUDevice, "release"): ({}, "Nothing here yet"),
    }
