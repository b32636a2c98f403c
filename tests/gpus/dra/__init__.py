from controlplane.sandbox import dra

A100, L4, MIG = "NVIDIA A100", "NVIDIA L4", "mig.nvidia.com"


def parts(count, profile, product=A100, **fields):
    attributes = {"type": "mig", "productName": product, "profile": profile}
    return [
        dra.device(f"mig-{profile[:2]}-{number}", attributes, "10Gi", **fields) for number in range(count)
    ]


def claiming_pod(world, name, count=1, device_class=dra.NVIDIA, selects="", namespace="acme", **options):
    """With a template of its own."""
    return dra.pod(
        name, world.see(dra.template(name, namespace, dra.request(device_class, count, selects))), **options
    )


def told(world, name):
    row = world.workload(name)
    return row.phase, row.reason
