"""Trouble shows where a hoster looks, and a message says only what was seen to happen."""

import pytest

from clusters.kube import KubeError, Unreachable
from clusters.models import Cluster, Namespace, PassState
from controlplane.console import node_cells
from controlplane.console.widgets import url, url_of
from gpus.admission import enforcement
from gpus.models import GPUDevice, Incident, Node, UsageRecord
from tenants.models import Event
from tests import factories
from tests.api import client_of
from tests.controlplane.console import signed_in, text_of
from tests.controlplane.console.forms import Form, opened, submit, words_of
from tests.world import owned, pod


@pytest.fixture
def gpu(world):
    return world.gpu_class(price_per_gpu_hour=2)


@pytest.fixture
def operator(world):
    return signed_in("operator")


def read(client, path):
    return words_of(client.get(path))


def attention(client):
    return {(item.label.split()[0], item.subject) for item in client.get("/admin/").context["attention"]}


def buttons(client, row):
    return {action.label for action in client.get(url_of(row)).context["buttons"]}


def outlast_the_grace(world):
    world.run_pass()
    world.wait(301)
    world.run_pass()


def test_dead_and_degraded_nodes_show_on_the_overview_the_map_and_their_own_pages(world, gpu, operator):
    nodes = {name: world.node(name, gpu, 8) for name in ("dead", "emptied", "fine")}
    world.run_pass()
    assert "Nothing needs attention" in read(operator, "/admin/")

    world.set_ready(nodes["dead"], False)
    world.advertise(nodes["emptied"], gpu, 0)
    outlast_the_grace(world)

    assert attention(operator) == {("Down", "dead"), ("Degraded", "emptied")}
    assert "8 more unhealthy" in read(operator, "/admin/")
    drawn = text_of(operator, "/admin/map/", status="In trouble")
    assert "8 l40s GPUs, unhealthy" in drawn and "Quarantined" in drawn and 'data-node="fine"' not in drawn
    page = read(operator, url_of(Node.objects.get(name="emptied")))
    assert (
        "It offers 0 of its 8 example.com/l40s." in page
        and "IncidentOpened" in page
        and "GPUsUnhealthy at" in page
    )


def test_a_card_that_dies_under_a_hold_shows_to_its_tenant_with_the_credit(world, gpu, operator):
    node = world.node("metal", gpu, 8)
    world.start(pod("job", hold := world.hold(gpu, 8)))
    world.advertise(node, gpu, 7)
    outlast_the_grace(world)
    world.wait(3600 - 301)
    member = signed_in("member", world.tenant)

    assert ("Degraded", "acme/hold") in attention(member)
    assert "hardware fault" in read(member, url_of(hold))
    for path in (url(Incident), url_of(Incident.objects.get()), url_of(hold)):
        assert "16.00 USD" in read(member, path) and "metal" not in text_of(member, path)
    ((_, blocks),) = node_cells.draw([Node.objects.get()])[0]["classes"]
    assert [(block.count, block.is_degraded) for block in blocks] == [(8, True)]
    assert "more GPUs than it offers" in submit(operator, url_of(Node.objects.get(), "restore")).text


def test_a_workload_that_waits_on_a_quota_counts_as_waiting(world, gpu, operator):
    world.node("n1", gpu, 8)
    world.quota(0)
    world.create(owned(pod("held-back", {gpu: 1}), "Job"))
    outlast_the_grace(world)

    home = operator.get("/admin/")

    assert home.context["figures"][-1][:2] == ("Waiting", "1")
    assert [item.label for item in home.context["attention"]] == ["Waiting 5 min"]


def test_an_order_that_a_spend_cap_holds_back_says_so_to_the_hoster_only(world, gpu, operator):
    order = world.order(gpu)
    world.run_pass()
    said = "Another machine would take it past max_hourly_spend."
    factories.MachinePoolFactory(
        name="burst", cluster=world.cluster, gpu_class=gpu, reason="SpendCap", message=said
    )

    assert "The pool burst buys no machine for it: SpendCap." in read(operator, url_of(order))
    assert ("Orders", "burst") in attention(operator)
    assert "burst" not in text_of(signed_in("member", world.tenant), url_of(order))


def test_the_pods_behind_used_by_others_are_named_and_a_drain_lists_them(world, gpu, operator):
    world.node("n1", gpu, 8)
    world.bind(world.see(pod("burn-in", {gpu: 2}, "kube-system")), "n1")
    world.run_pass()
    node = Node.objects.get()

    for path in (url_of(node), url_of(world.cluster), url_of(node, "drain")):
        assert "kube-system/burn-in" in read(operator, path), path
    effect = client_of().request("POST", f"nodes/{node.pk}/drain", query={"dry_run": "true"}).json()
    assert effect["without_device"] == [{"namespace": "kube-system", "name": "burn-in", "gpus": 2}]


def test_a_drain_says_what_blocks_it_and_when_the_node_is_safe_to_power_off(
    world, gpu, operator, monkeypatch
):
    def refuse(*pod):
        raise KubeError("The disruption budget keep needs 1 healthy pod.", 429)

    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu)
    job, _ = world.start(pod("job", {gpu: 1}))
    monkeypatch.setattr(world.api, "evict", refuse)
    row = Node.objects.get()
    assert "are evicted" not in submit(operator, url_of(row, "drain")).text
    node["spec"]["unschedulable"] = True
    world.see(node)
    world.run_pass()

    page = read(operator, url_of(row))
    assert "The drain is blocked." in page and "budget keep" in page and "It has nowhere to go" in page
    assert client_of().read(f"nodes/{row.pk}/drain-progress")["safe_to_power_off"] is False

    world.remove(job)
    world.node("spare", gpu, 1)
    world.run_pass()
    assert "safe to power off" in read(operator, url_of(row)) and world.fresh(hold).node == "spare"
    assert PassState.objects.get().refused_evictions == {}


def test_removing_a_cluster_lists_all_that_goes_and_says_nothing_of_force(world, gpu, operator):
    world.node("n1", gpu, 1)
    world.hold(gpu)
    world.monkeypatch.setattr("gpus.inventory.cluster_removal._free_pods", lambda api, lease: None)
    preview = read(operator, url_of(world.cluster, "delete"))
    assert (
        "1 held device" in preview
        and "1 namespace assignment" in preview
        and "default cluster: acme" in preview
    )

    assert "Removed." in submit(operator, url_of(world.cluster, "delete")).text

    said = set(Event.objects.filter(tenant=world.tenant, reason="Deleted").values_list("message", flat=True))
    assert said == {"Released, as its cluster was removed.", "Unassigned, as its cluster was removed."}
    assert not Namespace.objects.exists()


def test_a_cluster_that_cant_be_reached_is_never_said_to_be_switched_or_cleaned_up(world, gpu, operator):
    def unreachable(*request, **options):
        raise Unreachable("No answer.")

    world.run_pass()
    world.monkeypatch.setattr(world.api, "request", unreachable)
    PassState.objects.update(error="No answer.")

    switched = words_of(submit(operator, url_of(world.cluster, "mode")))
    assert "still enforces" in switched and "switched" not in switched
    assert ("Still", "east") in attention(operator)
    assert client_of().read("clusters/east")["enforcing"] is True

    removed = words_of(submit(operator, url_of(world.cluster, "delete"), force="on"))
    assert "not cleaned up" in removed and "kubectl delete" in removed and "Removed." not in removed
    assert enforcement.POLICIES[0] in removed


def test_a_cluster_that_refuses_the_account_points_to_renew_credentials(world, operator):
    PassState.objects.update(error="Unauthorized")

    [item] = operator.get("/admin/").context["attention"]

    assert (item.fix, item.href) == ("Renew credentials", url_of(world.cluster, "renew"))


def test_no_action_is_offered_that_can_only_be_refused(world, gpu, operator):
    world.node("n1", gpu, 2, unschedulable=False)
    hold = world.hold(gpu)
    world.start(pod("job", hold))
    world.start(pod("other", {gpu: 1}))
    world.release(hold)
    Node.objects.update(cordoned=True)
    assert buttons(operator, Node.objects.get()) == {"Uncordon", "Drain", "Quarantine"}

    Cluster.objects.update(mode="observe")

    assert buttons(operator, Node.objects.get()) == {"Quarantine"}
    assert buttons(operator, hold) == buttons(operator, world.on_demand()[0]) == {"Release by force"}


def test_releasing_a_hold_in_use_says_that_it_stays(world, gpu, operator):
    world.node("n1", gpu, 1)
    world.start(pod("job", hold := world.hold(gpu)))

    assert "device of 1 l40s GPU stays" in read(operator, url_of(hold, "release"))
    assert "goes when Pod acme/job ends" in submit(operator, url_of(hold, "release")).text


def test_a_drain_asks_again_when_it_would_evict_more_than_its_preview_showed(
    world, gpu, operator, monkeypatch
):
    drained = []
    monkeypatch.setattr("gpus.inventory.maintenance.drain", lambda node, actor: drained.append(node.name))
    world.node("n1", gpu, 1)
    world.run_pass()
    form = opened(operator, url_of(Node.objects.get(), "drain"))
    world.start(pod("newcomer", {gpu: 1}))

    again = form.send()

    assert not drained and "changed after you opened" in again.text and "newcomer" in again.text
    Form(operator, again).send()
    assert drained == ["n1"]


def test_restore_accepts_only_the_gpus_that_its_preview_showed(world, gpu, operator):
    node = world.node("n1", gpu, 8)
    world.advertise(node, gpu, 7)
    outlast_the_grace(world)
    form = opened(operator, url_of(Node.objects.get(), "restore"))
    world.advertise(node, gpu, 0)
    world.run_pass()

    assert "It offers 0 of its 8" in words_of(form.send()) and Node.objects.get().quarantined


def test_a_node_names_the_lost_hold_that_its_free_gpus_are_kept_for(world, gpu, operator):
    node = world.node("n1", gpu, 8)
    world.hold(gpu, 4, "older"), world.hold(gpu, 4, "newer")
    world.advertise(node, gpu, 7)
    outlast_the_grace(world)

    assert "Restored." in submit(operator, url_of(Node.objects.get(), "restore")).text
    world.run_pass()

    lost = GPUDevice.objects.get(phase="Lost")
    assert f"placed or released: acme/{lost}." in read(operator, url_of(Node.objects.get()))


def test_a_node_that_keeps_failing_needs_attention_between_its_faults_too(world, gpu, operator):
    node = world.node("n1", gpu, 1)
    for is_ready in [True, False] * 3 + [True]:
        world.set_ready(node, is_ready)
        world.run_pass()
        world.wait(200)

    assert ("Quarantined", "n1") in attention(operator)


def test_uncordoning_a_quarantined_node_does_not_promise_its_gpus(world, gpu, operator, monkeypatch):
    monkeypatch.setattr("gpus.inventory.maintenance.uncordon", lambda node, actor: None)
    world.node("n1", gpu, 1, unschedulable=True)
    world.run_pass()
    submit(operator, url_of(Node.objects.get(), "quarantine"))

    form = opened(operator, url_of(Node.objects.get(), "uncordon"))

    for said in (words_of(form.response), words_of(form.send())):
        assert "still quarantined" in said and "on sale again" not in said and "Back in service" not in said


def test_previews_name_the_hold_that_is_stranded_and_the_pool_that_keeps_a_class(world, gpu, operator):
    world.order(gpu, name="kept")
    namespace = Namespace.objects.get()
    assert "nothing can use them: kept." in read(operator, url_of(namespace, "delete"))

    factories.MachinePoolFactory(gpu_class=gpu)
    assert "still has 1 machine pool" in read(operator, url_of(gpu, "delete"))


def test_a_list_says_when_it_ignores_a_filter(operator):
    assert "narrowed" in words_of(operator.get(url(UsageRecord, month="2026-13"), follow=True))


@pytest.mark.parametrize("subject", ["cluster", "class"])
def test_a_preview_that_showed_only_an_obstacle_confirms_nothing(subject, world, gpu, operator):
    world.order(gpu)
    pool = factories.MachinePoolFactory(gpu_class=gpu, cluster=world.cluster)
    form = opened(operator, url_of(world.cluster if subject == "cluster" else gpu, "delete"))
    pool.delete()

    assert "changed after you opened" in form.send().text and GPUDevice.objects.get().released_at is None


def test_removing_a_cluster_names_the_classes_that_list_it(world, gpu, operator):
    client_of().patch(f"gpu-classes/{gpu}", clusters=[world.cluster.name])
    assert f"list of clusters of {gpu}." in read(operator, url_of(world.cluster, "delete"))

    client_of().patch(f"gpu-classes/{gpu}", clusters=[])
    assert "Offered to none" in read(operator, url_of(gpu))
