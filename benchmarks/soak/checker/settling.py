"""What must become true, with no help, once the faults have stopped. Each function lists what isn't yet."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.soak.checker import budgets, groups, vms
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.checker.violations import Violation

# Reasons that say that gpuplane is about to act, so nothing may rest on one.
FLEETING = ("", "Queued", "WaitingForWorkload")
NO_ROOM = ("NoCapacity", "NoEligibleNodes", "NodeNotReady", "NodeDeleted", "GPUsMissing", "MachineComing")
# Why gpuplane deleted a pod.
STOPPING = ("HoldEnding", "Recalled", "Reclaimed")


def unsettled(sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
    yield from _waits_are_true(sample)
    yield from _ledger_matches_cluster(sample)
    yield from _pools_have_their_size(sample, deployments)
    yield from vms.mismatches(sample)
    yield from budgets.unstopped(sample)
    for incident in sample.ledger["incidents"]:
        if sample.after.is_healthy(incident["node"]):
            yield Violation("Incidents", f"{incident['node']} is well, and its incident is still open.")
    for state in sample.ledger["passes"]:
        if state["error"] or state["age"] > 10:
            yield Violation(3, f"Passes don't succeed. {state['error']}")


def left_behind(sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
    """After every tenant has left and the machine pool is deleted."""
    for table in ("devices", "attachments", "claims", "workloads", "worker_pools", "vms"):
        for row in sample.ledger[table]:
            yield Violation(5, f"Left among the {table}: {row}")
    for what in (*deployments, *sample.after.pods.values()):
        yield Violation(8, f"{what} was deleted, and is still in the cluster.")
    for left in (*sample.ledger["machines"], *sample.ledger["machine_pools"], *sample.cloud.values()):
        yield Violation(6, f"Left of the machine pool: {left}")


def _waits_are_true(sample: Sample) -> Iterator[Violation]:
    free, free_for_spot = _free(sample)

    def fits(resource: str, count: int, members: int = 1, spot: bool = False) -> bool:
        left = free_for_spot if spot else free
        nodes = (name for name, node in sample.after.nodes.items() if node.resource == resource)
        return sum(max(0, left[name]) // count for name in nodes) >= members

    for device in sample.devices:
        is_idle_hold = device["held"] and not device["placed"] and not device["pod_uid"]
        # These need particular nodes, or money.
        is_choosy = device["reservation"] or device["is_addition"] or device["reason"] == "BudgetExceeded"
        has_room = not is_choosy and fits(device["resource"], device["count"])
        if is_idle_hold and (device["reason"] in FLEETING or has_room):
            yield Violation(1, f"{device['name']} is {device['phase']} ({device['reason']}) with no cause.")
    reasons = {(row["namespace"], row["name"]): row["reason"] for row in sample.ledger["workloads"]}
    teams = groups.of(sample)
    for pod in sample.after.pods.values():
        reason = reasons.get((pod.namespace, pod.vm or pod.name), "")
        team = [each for each in teams.get((pod.namespace, pod.app), [pod]) if not each.node]
        if pod.node:
            if reason and sample.after.is_healthy(pod.node) and not (pod.is_ending and reason in STOPPING):
                yield Violation(4, f"{pod} runs, and is said to wait for {reason}.")
        elif reason in FLEETING:
            yield Violation(4, f"{pod} waits and doesn't say why.")
        elif reason in NO_ROOM and fits(pod.resource, pod.gpus, len(team), pod.spot):
            yield Violation(3, f"{pod} waits for {reason}, though a node has room.")
        elif reason == "WaitingForGroup" and len(team) == pod.group_size:
            yield Violation("Groups", f"{pod} waits for its group, which is all there.")


def _free(sample: Sample) -> tuple[Counter[str], Counter[str]]:
    """By node: the GPUs that any work could have, and those that spot work could. Lent ones aren't counted on."""
    kept = {node for room in sample.ledger["kept_rooms"] for node in room["nodes"]}
    kept |= {node for row in sample.ledger["reservations"] for node in row["booked_nodes"]}
    free, borrowed = Counter[str](), Counter[str]()
    for name, node in sample.after.nodes.items():
        if node.healthy and name not in kept:
            free[name] = node.gpus - sum(device["count"] for device in sample.placed_on(name))
    for device in sample.devices:
        borrowed[device["node"]] += device["count"] * device["spot"]
    return free, free - borrowed


def _ledger_matches_cluster(sample: Sample) -> Iterator[Violation]:
    live = {str(pod) for pod in sample.after.pods.values()}
    for attachment in sample.ledger["attachments"]:
        if (label := "{kind}/{namespace}/{name}".format(**attachment)) not in live:
            yield Violation(5, f"{label} is over, and still has its attachment.")
    running = {pod.uid for pod in sample.running if sample.after.is_healthy(pod.node)}
    for device in sample.devices:
        if device["pod_uid"] in running and device["phase"] != "Attached":
            yield Violation(5, f"{device['name']} is {device['phase']} under a running pod.")
        if device["released"] and device["phase"] == "Bound":
            yield Violation(5, f"{device['name']} is released and idle, and still billed.")


def _pools_have_their_size(sample: Sample, deployments: dict[tuple[str, str], int]) -> Iterator[Violation]:
    for pool in sample.ledger["worker_pools"]:
        if (replicas := deployments.get((pool["namespace"], pool["name"]))) != pool["replicas"]:
            yield Violation(3, f"The worker pool {pool} has a Deployment of {replicas}.")
    wanted = sum(pool["replicas"] for pool in sample.ledger["machine_pools"])
    # A pool that shrinks keeps the machines that have devices.
    busy = {device["node"] for device in sample.devices if not device["spot"]}
    kept = Counter(machine["phase"] for machine in sample.ledger["machines"] if machine["node"] in busy)
    # A machine also stays if a device landed on it as it was being given back. Its drain waits, and says so.
    wanted = max(wanted, kept.total() - kept["Draining"]) + kept["Draining"]
    kinds = Counter(kind for kind, _ in sample.cloud)
    counts = {
        "machines": len(sample.ledger["machines"]),
        "Ready machines": sum(m["phase"] == "Ready" for m in sample.ledger["machines"]) + kept["Draining"],
        "droplets": kinds["droplets"],
        "volumes": kinds["volumes"],
        "cloud nodes": sum(node.in_cloud for node in sample.after.nodes.values()),
    }
    if set(counts.values()) != {wanted}:
        yield Violation(6, f"The machine pool wants {wanted}, and has {counts}: {sample.ledger['machines']}")
