"""VMs that were ordered through the API."""

from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.terms import KEPT


def kept_ones_keep_their_gpus(history: History) -> Iterator[Violation]:
    """Through stops and resizes. A hold that is Lost is still the VM's."""
    for vm in history.sample.ledger["vms"]:
        if vm["name"].startswith(KEPT) and not vm["deleted"]:
            had, has = (_phases_of_holds(each, vm) for each in (history.last, history.sample))
            if not has or (has == {"Pending"} and had - {"Pending"}):
                yield Violation(1, f"The kept VM {vm['tenant']}/{vm['name']} has given up its GPUs.")


def do_as_they_are_asked(history: History) -> Iterator[Violation]:
    return mismatches(history.sample)


def mismatches(sample: Sample) -> Iterator[Violation]:
    guests = {(pod.namespace, pod.vm): pod for pod in sample.after.pods.values() if pod.vm}
    for vm in sample.ledger["vms"]:
        guest, title = guests.get((vm["tenant"], vm["name"])), f"The VM {vm['tenant']}/{vm['name']}"
        if vm["deleted"]:
            yield Violation("VMs", f"{title} is deleted, and still there.")
        elif vm["should_run"] and not guest and "failed calling webhook" in vm["message"]:
            # KubeVirt doubles its pause after each start that found web down, and the VM says so.
            continue
        elif bool(guest) != vm["should_run"]:
            asked = "start" if vm["should_run"] else "stop"
            yield Violation("VMs", f"{title} doesn't {asked}, in its boot {vm['boot']}.")
        elif guest and guest.node and not sample.after.is_healthy(guest.node):
            continue
        elif vm["phase"] != (phase := "Stopped" if not guest else "Running" if guest.node else "Waiting"):
            yield Violation("VMs", f"{title} is {phase} in its boot {vm['boot']}, and says {vm['phase']}.")
        elif guest and guest.node and guest.gpus != vm["count"]:
            yield Violation("VMs", f"{title} runs with {guest.gpus} GPUs, and not {vm['count']}.")


def _phases_of_holds(sample: Sample, vm: Row) -> set[str]:
    key = f"{vm['tenant']}/{vm['name']}"
    return {d["phase"] for d in sample.devices if d["held"] and d["for_vm"] == key and not d["released"]}
