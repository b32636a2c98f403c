"""Suspending, terminating and deleting a tenant, and stopping a workload, as both sides see it."""

import re

from controlplane.console.widgets import url_of
from gpus.models import StopOrder
from tenants.models import Tenant, Termination
from tests import factories
from tests.controlplane.console import signed_in
from tests.controlplane.console.forms import opened, submit, words_of
from tests.world import owned, pod


def test_the_form_lists_what_goes_and_both_sides_see_the_termination(world, operator):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.start(pod("train", world.hold(gpu, name="kept")))
    child = world.add_tenant("child", parent=world.tenant)
    form = opened(operator, url_of(world.tenant, "terminate"))

    page = form.send(grace_hours="1.5", reason="<b>Unpaid</b>")

    assert "acme/train" in form.response.text and "kept" in form.response.text
    assert "Termination scheduled. At 2026-01-30 13:30:01 UTC" in words_of(page)
    own, childs = (
        signed_in(role, each).get(url_of(each)).text
        for role, each in (("tenant-owner", world.tenant), ("tenant-viewer", child))
    )
    assert "acme is being terminated." in own and "says: &lt;b&gt;Unpaid" in own
    assert "along with a parent tenant" in childs and "Unpaid" not in childs
    assert "It stays suspended" in submit(operator, url_of(world.tenant, "call_off")).text
    assert not Termination.objects.exists()


def test_the_banner_gives_the_reason_for_a_suspension(world, operator):
    submit(operator, url_of(world.tenant, "suspend"), reason="Invoice 7.")

    assert (
        "Your hoster says: Invoice 7."
        in signed_in("tenant-owner", world.tenant).get(url_of(world.tenant)).text
    )


def test_deleting_a_tenant_links_to_all_that_it_still_has(rows, operator):
    factories.TenantFactory(name="child", parent=rows[Tenant])
    factories.ReservationFactory(tenant=rows[Tenant], name="live")

    page = operator.get(url_of(rows[Tenant], "delete"))

    steps = page.text.partition("What to do first")[2].partition("</table>")[0]
    for words in (
        "Terminate it",
        "reservation",
        "GPU device",
        "1 VM",
        "1 worker pool",
        "namespace",
        "1 child tenant",
    ):
        assert words in steps
    assert {operator.get(href).status_code for href in re.findall(r'href="([^"]+)"', steps)} == {200}


def test_stopping_a_workload_says_what_its_controller_does(world, operator):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.start(owned(pod("serve", {gpu: 1}), "ReplicaSet"))
    form = opened(operator, url_of(world.workload("serve"), "stop"))

    page = form.send(reason="Abuse.")

    assert "Its ReplicaSet will probably make another" in form.response.text
    assert "StopRequested" in page.text and StopOrder.objects.get().why == "Your hoster stopped it: Abuse."


def test_changing_only_the_reason_keeps_a_long_grace(world, operator):
    submit(operator, url_of(world.tenant, "terminate"), grace_hours="720")
    stops_at, form = Termination.objects.get().stops_at, opened(operator, url_of(world.tenant, "terminate"))

    form.send(reason="Invoice 8.")

    assert f"{stops_at:%F}" in form.response.text
    assert (Termination.objects.get().stops_at, world.fresh(world.tenant).suspension_reason) == (
        stops_at,
        "Invoice 8.",
    )


def test_a_default_tenant_is_led_to_its_cluster_and_not_to_removing_it(operator, hoster):
    cluster = factories.ClusterFactory(name="west", default_tenant=factories.TenantFactory(name="house"))

    page = operator.get(url_of(cluster.default_tenant, "delete")).text

    assert url_of(cluster, "edit") in page and "Remove that first" not in page
    assert "house is the default tenant of west" in hoster.delete("tenants/house").text
