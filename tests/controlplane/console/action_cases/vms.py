from tenants.models import Tenant
from tests.factories import public_key
from workers.models import VM, SSHKey, VMImage


def cases(rows):
    image = {"name": "debian", "url": "https://images.example/debian.qcow2", "user": "debian"}
    key = {"tenant": rows[Tenant].pk, "name": "more", "public_key": public_key()}
    return {
        (VMImage, "add"): (image, "20 to 1024 GiB"),
        (VMImage, "edit"): ({"user": "root"}, "Changed user to root."),
        (VMImage, "delete"): ({}, "still has 1 VM"),
        (SSHKey, "add"): (key, "SHA256:"),
        (SSHKey, "delete"): ({}, "Nothing here yet"),
        (VM, "add"): ({"name": "more"}, "Created with 1 guest GPU, from acme-image."),
        (VM, "start"): ({}, "Its start is asked for."),
        (VM, "stop"): ({}, "Its stop is asked for."),
        (VM, "restart"): ({}, "Start it instead."),
        (VM, "resize"): ({"count": 2}, "It is now set to 2 guest GPUs, 8 vCPU"),
        (VM, "keep"): ({}, "Changed keep GPUs to yes."),
        (VM, "delete"): ({}, "Deleting"),
    }
