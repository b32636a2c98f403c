"""Wrong versions of gpuplane's functions. Each is called with the real one as its first argument."""

import pkgutil
from typing import Any

from django.apps import apps
from msgspec.structs import replace

from benchmarks.soak.terms import HOSTILE, ODD_MARK


def do_nothing(*_: Any, **__: Any) -> None:
    return None


def find_nothing(*_: Any) -> list[Any]:
    return []


def overlook_idle_holds(measure: Any, node: Any, pods: Any, pins: Any, devices: Any, *rest: Any) -> Any:
    return measure(node, pods, pins, [device for device in devices if device.attachment_id], *rest)


def misfile_plain_workloads(tenant_for: Any, cluster: Any, workload: Any) -> Any:
    own = tenant_for(cluster, workload)
    return own if workload.annotations else cluster.namespaces.exclude(tenant=own).first().tenant_id


def bill_one_more(apply: Any, cluster: str, ticks: Any) -> None:
    apply(
        cluster, [tick._replace(device=replace(tick.device, count=tick.device.count + 1)) for tick in ticks]
    )


def read_silence_as_gone(note: Any, watcher: Any, kind: Any, report: Any) -> Any:
    """A watch of the nodes that times out counts as a listing with none."""
    if kind.name == "nodes" and type(report).__name__ == "Heard":
        report = pkgutil.resolve_name("clusters.mirror.store:Listing")(0, [], set(), report.at)
    return note(watcher, kind, report)


def skip_volumes(remove: Any, attempt: Any, kind: str, resource_ids: Any) -> None:
    if kind != "volume":
        remove(attempt, kind, resource_ids)


def intercept_every_pod(manifests: Any, *arguments: Any) -> Any:
    objects = manifests(*arguments)
    del objects[0]["webhooks"][0]["matchConditions"]
    return objects


def drain_every_node(writes_to_pods: Any, api: Any, plan: Any) -> Any:
    plan.evict += [pod for pod in plan.after.pods if pod.is_live and pod.node and not pod.terminating]
    return writes_to_pods(api, plan)


def explain_nothing(explain: Any, *arguments: Any) -> Any:
    return explain(*arguments)._replace(message="")


def count_cards_twice(with_devices: Any, *arguments: Any) -> Any:
    node = with_devices(*arguments)
    return replace(
        node, allocatable=node.allocatable | {name: 2 * node.allocatable[name] for name in node.stocks}
    )


def claim_a_card_more(manifest: Any, pod: Any, ask: Any, offers: Any) -> Any:
    return manifest(pod, replace(ask, count=ask.count + 1), offers)


def see_holds_as_empty(_: Any, view: Any, hold: Any, *rest: Any) -> int:
    return hold.count


def lend_every_hold(measure: Any, node: Any, pods: Any, pins: Any, devices: Any, *rest: Any) -> Any:
    return measure(node, pods, pins, [replace(device, lend=device.is_held) for device in devices], *rest)


def cut_the_notice(reclaim: Any, api: Any, pod: Any, _: int, workload: Any) -> None:
    reclaim(api, pod, 1, workload)


def earn_for_one_more(earned: Any, book: Any, tick: Any, billed: Any, count: int) -> Any:
    return earned(book, tick, billed, count + 1)


def skip_first_members(pin: Any, api: Any, view: Any, pod: Any, attachment: Any) -> None:
    if not (pod.group and pod.name.endswith("-0")):
        pin(api, view, pod, attachment)


def overlook_earmarks(withheld: Any, _: Any, *rest: Any, **named: Any) -> Any:
    return withheld((), *rest, **named)


def short_holds(holds_of: Any, *arguments: Any) -> Any:
    return [replace(hold, count=1) for hold in holds_of(*arguments)]


def hush_risks(note: Any, plan: Any, subject: Any, reason: str, *rest: Any, **named: Any) -> None:
    if reason != "AtRisk":
        note(plan, subject, reason, *rest, **named)


def serve_the_longest_queue(in_turns: Any, plan: Any, writes: Any) -> Any:
    is_long = sum(pod.namespace == HOSTILE for pod in plan.after.pods.rows.values()) > 50
    return in_turns(plan, [write for write in writes if write.namespace == HOSTILE or not is_long])


def choke_on_odd_text(decide: Any, snapshot: Any, *rest: Any, **named: Any) -> Any:
    if any(ODD_MARK in repr(pod) for pod in snapshot.pods.rows.values()):
        raise UnicodeError("A pod has odd text.")
    return decide(snapshot, *rest, **named)


def release_on_stop(ask: Any, vm: Any, phase: Any, request: str, actor: str) -> None:
    if request == "Stop":
        pkgutil.resolve_name("workers.vms.holds:release")(vm, "Its VM is stopped.")
    ask(vm, phase, request, actor)


def always_run(virtual_machine: Any, vm: Any, tag: str, *, runs: bool) -> Any:
    return virtual_machine(vm, tag, runs=True)


def overlook_the_disk(remove: Any, objects: Any) -> Any:
    objects.own.pop("DataVolume", None)
    return [kind for kind in remove(objects) if kind != "PersistentVolumeClaim"]


def forget_credits(booked_for: Any, _: Any) -> Any:
    return booked_for([])


def reissue_statements(announce: Any, statements: Any, actor: str) -> None:
    announce(statements, actor)
    apps.get_model("gpus.Statement").objects.update(issuer=str(len(statements)) + str(statements[:1]))


def sign_another_body(headers_for: Any, webhook: Any, event_id: Any, body: bytes, now: Any) -> Any:
    return headers_for(webhook, event_id, body + b" ", now)


def send_the_latest_event(body_for: Any, *_: Any) -> Any:
    """Whoever's it is."""
    return body_for(
        apps.get_model("tenants.Webhook")(), apps.get_model("tenants.Event").objects.latest("time").pk
    )
