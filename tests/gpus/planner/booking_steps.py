from tests.world import owned, pod


def fleet(world, gpu, fabrics):
    nodes = (world.node(f"{f}{number}", gpu, 8, labels={"net": f}) for number, f in enumerate(fabrics))
    return {node["metadata"]["name"]: node for node in nodes}


def start(world, gpu, name, gpus=8, **options):
    return world.start(owned(pod(name, {gpu: gpus}, **options), "Job", uid=name))[1]


def at(world, moment, plus=0):
    world.wait_until(moment, plus)
    world.settle()


def held_nodes(reservation):
    return sorted(reservation.devices.filter(phase__in=["Bound", "Attached"]).values_list("node", flat=True))
