from clusters.models import Cluster, Namespace
from workers.models import CloudCredential, Machine, MachinePool, Orphan, WorkerPool


def cases(rows):
    cluster = rows[Cluster].pk
    machines = {
        "region": "tor1",
        "instance_type": "gpu-h100x8-640gb",
        "image": "gpu-h100x8-base",
        "replicas": 2,
    }
    cloud = {
        "provider": "digitalocean",
        "token": "stand-in-token",
        "endpoint": rows[CloudCredential].endpoint,
    }
    return {
        (WorkerPool, "add"): (
            {"namespace": rows[Namespace].pk, "name": "more", "image": "busybox", "replicas": 2},
            "with 2 replicas",
        ),
        (WorkerPool, "scale"): ({"replicas": 3}, "Changed replicas to 3"),
        (WorkerPool, "edit"): ({"image": "alpine"}, "Changed image to alpine."),
        (WorkerPool, "delete"): ({}, "Deleting"),
        (MachinePool, "add"): (
            {"name": "more", "cluster": cluster, "credential": rows[CloudCredential].pk, **machines},
            "47.84 USD an hour",
        ),
        (MachinePool, "scale"): ({"replicas": 0}, "Changed replicas to 0"),
        (MachinePool, "retry"): ({}, "Retried"),
        (MachinePool, "edit"): ({"batch_size": 2}, "Changed batch size to 2."),
        (MachinePool, "delete"): ({}, "Deleting"),
        (Machine, "retry"): ({}, "Taking the step Node joined again"),
        (Machine, "ssh-key"): ({}, "PRIVATE KEY"),
        (Machine, "delete"): ({}, "Draining"),
        (CloudCredential, "add"): ({"name": "more", **cloud}, "Stored."),
        (CloudCredential, "test"): ({}, "Healthy"),
        (CloudCredential, "sizes"): ({"region": "tor1"}, "gpu-h100x8-640gb"),
        (CloudCredential, "regions"): ({"allowed_regions": "[eu-west-1]"}, "one API for all its regions"),
        (CloudCredential, "edit"): (cloud, "Changed secrets"),
        (CloudCredential, "delete"): ({}, "still has"),
        (Orphan, "adopt"): ({"pool": rows[MachinePool].pk}, "Adopted."),
        (Orphan, "delete"): ({"force": "on"}, "Deleting"),
    }
