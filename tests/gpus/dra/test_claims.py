"""What a pod's claims get it, at admission and at the gate."""

import copy
import json

import pytest

from clusters.objects import names
from controlplane.sandbox import dra, manifests
from gpus.admission import enforcement, wsgi
from gpus.allocation.loading import Loader
from gpus.inventory import class_checks, classes, cluster_changes
from tests.gpus.dra import A100, L4, MIG, claiming_pod, parts, told
from tests.world import ACTOR, Refused, nodes_of, owned, pod


def classes_given(world):
    return [(device.gpu_class.name, device.count) for device in world.on_demand()]


def enforced(world):
    loader = Loader(world.cluster)
    offers = loader.refresh().offers
    return json.dumps(enforcement.manifests(world.cluster, offers, ["acme"], (), loader.guarded))


@pytest.mark.parametrize(
    "test", [f" == '{A100}'", ".lowerAscii().matches('^.*a100.*$')", f" in ['T4', '{A100}']"]
)
def test_a_claim_gets_the_cheapest_class_that_its_selector_allows(world, test):
    for name, product, price in (("a100", A100, 2), ("l4", L4, 1)):
        world.dra_class(name, attributes={"productName": product}, price_per_gpu_hour=price)
        world.dra_node(name, dra.cards(2, product))

    _, loose = world.start(claiming_pod(world, "loose"))
    _, choosy = world.start(
        claiming_pod(world, "choosy", 2, selects=f"device.attributes['{dra.NVIDIA}'].productName{test}")
    )

    assert (nodes_of(loose, choosy), classes_given(world)) == (["l4", "a100"], [("l4", 1), ("a100", 2)])
    with pytest.raises(Refused, match="that no class sells"):
        world.create(claiming_pod(world, "other", selects=dra.has(dra.NVIDIA, productName="T4")))


def test_a_claim_that_could_get_another_profile_must_select_its_own(world):
    world.dra_class("small", MIG, {"profile": "1g.10gb", "productName": A100})
    world.dra_node("n1", [*parts(7, "1g.10gb"), *parts(2, "3g.40gb")])

    world.start(claiming_pod(world, "loose", device_class=MIG))
    world.start(
        claiming_pod(world, "exact", device_class=MIG, selects=dra.has(dra.NVIDIA, profile="1g.10gb"))
    )

    assert (told(world, "loose"), told(world, "exact")) == (
        ("Waiting", "DeviceSelectorMismatch"),
        ("Running", ""),
    )
    world.dra_class("large", MIG, {"profile": "3g.40gb"})
    with pytest.raises(Refused, match="Select one by the attribute profile"):
        world.create(claiming_pod(world, "again", device_class=MIG))


def test_a_class_that_names_no_profile_takes_the_claims_that_select_none(world):
    world.dra_class("large", MIG, {"profile": "3g.40gb"})
    world.dra_class("any", MIG)
    world.dra_node("n1", parts(7, "1g.10gb"))

    world.start(claiming_pod(world, "loose", device_class=MIG))
    world.start(pod("annotated", "any=2"))

    assert (classes_given(world), told(world, "annotated")) == ([("any", 1), ("any", 2)], ("Running", ""))


def test_an_annotated_pod_gets_claims_that_are_made_only_once_it_has_a_node(world):
    world.dra_class("small", MIG, {"profile": "1g.10gb"})
    job = world.create(pod("job", "small=40"))
    world.run_pass()
    assert (told(world, "job"), world.api.claim_writes) == (("Waiting", "NoEligibleNodes"), {})

    world.dra_node("n1", parts(56, "1g.10gb"))
    world.settle()

    made = [world.api.claim_writes[entry["resourceClaimName"]] for entry in job["spec"]["resourceClaims"]]
    assert [claim["spec"]["devices"]["requests"][0]["exactly"]["count"] for claim in made] == [32, 8]
    assert {claim["metadata"]["annotations"][names.CLEARED_FOR] for claim in made} == {job["metadata"]["uid"]}
    assert job["spec"]["containers"][0]["resources"]["claims"] == [
        {"name": f"gpuplane-gpus-{n}"} for n in (0, 1)
    ]
    assert (told(world, "job"), classes_given(world)) == (("Running", ""), [("small", 40)])


def test_a_copy_of_an_annotated_pod_gets_a_claim_of_its_own(world, gpu):
    original = world.create(pod("original", "l40s=1"))
    twin = copy.deepcopy(original)
    twin["metadata"] = {"name": "twin", "namespace": "acme", "annotations": {names.GPUS: "l40s=1"}}

    (theirs,), (its_own,) = (each["spec"]["resourceClaims"] for each in (original, world.admit(twin)))

    assert theirs["resourceClaimName"] != its_own["resourceClaimName"]


def test_a_pod_that_waits_when_enforcing_ends_is_let_through_with_its_claim(world, gpu):
    job, _ = world.start(pod("job", "l40s=1"))

    cluster_changes.update(world.cluster, {"mode": "observe"}, actor=ACTOR)
    world.run_pass()

    assert list(world.api.claim_writes) == [job["spec"]["resourceClaims"][0]["resourceClaimName"]]


def test_a_claim_of_its_own_uses_the_hold_that_it_names_if_the_counts_agree(world, gpu):
    world.dra_node("n1", dra.cards(2))
    hold = world.hold(gpu, 2)
    with pytest.raises(Refused, match="Make them agree"):
        world.create(claiming_pod(world, "small", 1, annotations={names.DEVICES: hold.name}))

    job, _ = world.start(claiming_pod(world, "job", 2, annotations={names.DEVICES: hold.name}))

    assert (world.fresh(hold).phase, len(job["spec"]["resourceClaims"]), world.on_demand()) == (
        "Attached",
        1,
        [],
    )


def test_an_annotated_pod_that_comes_before_its_template_uses_that_and_an_empty_claim_of_ours(world, gpu):
    world.dra_node("n1", dra.cards(2))
    hold, template = world.hold(gpu, 2), dra.template("late", "acme", dra.request(dra.NVIDIA, 2))
    job, _ = world.start(dra.pod("job", template, annotations={names.DEVICES: hold.name}))

    world.see(template)
    world.see(job)
    world.settle()

    ours = world.api.claim_writes[job["spec"]["resourceClaims"][1]["resourceClaimName"]]
    assert (told(world, "job"), ours["spec"]["devices"]["requests"]) == (("Running", ""), [])
    assert (world.fresh(hold).phase, world.status(gpu).used_by_others) == ("Attached", 0)


def test_a_class_with_a_mistyped_driver_takes_no_claim_and_is_warned_of(world, gpu):
    world.dra_node("n1", dra.cards(1))
    source = {"device_class": dra.NVIDIA, "driver": "gpu.nvida.com"}
    typo = world.gpu_class("typo", resource_name="", dra=source, price_per_gpu_hour=0)
    world.hold(gpu)

    world.start(claiming_pod(world, "job"))

    assert classes_given(world) == [("l40s", 1)]
    assert [len(class_checks.warnings_about_source(each)) for each in (gpu, typo)] == [0, 1]


def test_a_pod_that_the_scheduler_refuses_is_told_the_class_that_it_was_given(world, gpu):
    world.dra_node("n1", dra.cards(1))
    job = world.create(claiming_pod(world, "job"))
    world.run_pass()

    refusal = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "cannot allocate",
    }
    job["status"]["conditions"] = [refusal]
    world.see(world.api.with_its_pin(job))
    world.run_pass()

    assert (
        f"given 1 l40s GPU. If its resource claims select another product, name that class in {names.GPUS}"
        in world.workload("job").message
    )


def test_the_claim_that_exists_counts_and_not_the_template_that_admission_saw(world, gpu):
    world.dra_node("n1", dra.cards(4))
    world.quota(2)
    job = world.admit(claiming_pod(world, "job", 1))
    world.remove(world.named("ResourceClaimTemplate", "job", "acme"))
    world.see(dra.template("job", "acme", dra.request(dra.NVIDIA, 4)))

    world.see(job)
    world.settle()

    assert (told(world, "job"), world.on_demand(), world.api.claim_writes) == (
        ("Waiting", "QuotaExceeded"),
        [],
        {},
    )


def test_a_missing_claim_is_no_news_for_a_moment_and_keeps_its_group_waiting(world, gpu):
    world.dra_node("n1", dra.cards(2))
    group = {names.GROUP: "job", names.GROUP_SIZE: "2"}
    claim = dra.claim("late", "acme", dra.request(dra.NVIDIA))
    world.create(owned(claiming_pod(world, "first", annotations=group), "Job"))
    world.start(owned(dra.pod("second", claim, annotations=group), "Job"))
    assert world.workload("second") is None

    world.wait(6)
    world.run_pass()
    assert [told(world, name)[1] for name in ("first", "second")] == ["WaitingForGroup", "ClaimNotReady"]

    world.see(claim)
    world.settle()
    assert [told(world, name)[0] for name in ("first", "second")] == ["Running", "Running"]


def test_a_claim_that_grows_after_its_pin_takes_nothing_more_and_its_pod_is_deleted(world, gpu):
    world.dra_node("n1", dra.cards(4))
    claim = world.see(dra.claim("gpus", "acme", dra.request(dra.NVIDIA)))
    job = world.create(dra.pod("job", claim))
    world.run_pass()
    world.see(world.api.with_its_pin(job))

    world.remove(claim)
    world.see(dra.claim("gpus", "acme", dra.request(dra.NVIDIA, 4)))
    plan = world.run_pass()

    assert ([each.name for each in plan.delete], plan.pins, world.status(gpu).free) == (["job"], [], 3)
    assert told(world, "job") == ("Waiting", "TakenBack")


def test_a_pod_with_a_claim_is_held_to_its_cap_when_it_is_resized(world):
    world.dra_class(max_cpu_per_gpu="2")
    world.dra_node("n1", dra.cards(1))
    job, _ = world.start(claiming_pod(world, "job"))
    grown = copy.deepcopy(job)
    grown["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
    request = {
        "uid": "review",
        "namespace": "acme",
        "subResource": "resize",
        "object": grown,
        "oldObject": job,
    }

    answer = wsgi.respond(world.cluster, "pods", request)

    hooks = (hook for each in json.loads(enforced(world)) for hook in each.get("webhooks", ()))
    (hook,) = (each for each in hooks if each["name"].startswith("resizes"))
    assert "resourceClaims" in hook["matchConditions"][0]["expression"]
    assert "at most 2 CPU" in answer["status"]["message"]


def test_a_class_whose_device_class_is_not_in_the_cluster_refuses_pods_by_name(world, gpu):
    world.remove(world.named("DeviceClass", dra.NVIDIA))

    with pytest.raises(Refused, match=f"needs the DeviceClass {dra.NVIDIA}"):
        world.create(pod("job", "l40s=1"))


@pytest.mark.parametrize("how", ["no class", "no DeviceClass", "offered elsewhere"])
def test_a_cluster_that_sells_nothing_from_dra_is_untouched(world, how):
    plugin = world.gpu_class("card")
    world.node("n1", plugin, 1)
    before = enforced(world)
    if how == "no class":
        world.see(dra.device_class(dra.NVIDIA, dra.has(dra.NVIDIA)))
    elif how == "no DeviceClass":
        world.dra_class()
        world.dra_node("unsold", dra.cards(1))
        world.remove(world.named("DeviceClass", dra.NVIDIA))
    else:
        classes.update(world.dra_class(), {"clusters": []}, actor=ACTOR)
    claims = [dra.entry(dra.claim("unknown", "acme"))]

    world.start(pod("job", {plugin: 1}, resourceClaims=claims))

    assert (enforced(world), told(world, "job")) == (before, ("Running", ""))
    assert "resourceClaims" not in before


def test_a_hold_stays_guarded_when_its_device_class_goes(world, gpu):
    world.dra_node("n1", dra.cards(1))
    world.hold(gpu)

    world.remove(world.named("DeviceClass", dra.NVIDIA))

    assert "resourceclaims/status" in enforced(world)


class TestWhereADeviceClassServesAResourceName:
    NAME = "nvidia.com/gpu"

    @pytest.fixture(autouse=True)
    def fleet(self, world):
        world.see(dra.device_class(dra.NVIDIA, dra.has(dra.NVIDIA), extendedResourceName=self.NAME))
        world.dra_class()
        world.dra_node("new", dra.cards(2), labels={"from": "dra"})

    def test_a_plain_pod_goes_to_a_device_plugin_unless_it_may_use_none_of_those_nodes(self, world):
        world.node("old", world.gpu_class("card", resource_name=self.NAME), 2)

        _, plain = world.start(manifests.pod("plain", "acme", {self.NAME: 1}))
        _, choosy = world.start(manifests.pod("choosy", "acme", {self.NAME: 2}, nodeSelector={"from": "dra"}))

        assert (nodes_of(plain, choosy), classes_given(world)) == (["old", "new"], [("card", 1), ("l40s", 2)])

    def test_the_implicit_name_of_a_device_class_that_is_not_sold_is_refused(self, world):
        world.see(dra.device_class(MIG, dra.has(dra.NVIDIA, type="mig")))
        implicit = f"deviceclass.resource.kubernetes.io/{MIG}"

        assert implicit in enforced(world)
        with pytest.raises(Refused, match="isn't sold"):
            world.create(manifests.pod("sly", "acme", {implicit: 1}))

    def test_one_that_the_scheduler_may_give_more_cards_than_it_asks_for_is_refused(self, world):
        init = manifests.container("init", {self.NAME: 1})
        world.create(
            manifests.pod(
                "sidecar", "acme", {self.NAME: 1}, initContainers=[init | {"restartPolicy": "Always"}]
            )
        )

        with pytest.raises(Refused, match="in an init container and in another"):
            world.create(manifests.pod("init", "acme", {self.NAME: 1}, initContainers=[init]))

    def test_one_that_ran_before_is_billed_for_all_that_the_schedulers_claim_has(self, world):
        early = world.see(manifests.pod("early", "acme", {self.NAME: 1}, nodeName="new"))
        results = [
            {"request": f"r{n}", "driver": dra.NVIDIA, "pool": "new", "device": f"gpu-{n}"} for n in range(2)
        ]
        status = {
            "allocation": {"devices": {"results": results}},
            "reservedFor": [{"uid": early["metadata"]["uid"]}],
        }
        world.see(dra.claim("made", "acme") | {"status": status})
        world.see(early | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}})

        world.run_pass()

        assert classes_given(world) == [("l40s", 2)]

    def test_one_that_runs_stays_a_gpu_pod_while_its_driver_restarts(self, world):
        _, plain = world.start(manifests.pod("plain", "acme", {self.NAME: 1}))
        plain["status"]["extendedResourceClaimStatus"] = {"requestMappings": [{"resourceName": self.NAME}]}
        world.see(plain)

        world.remove(world.named("ResourceSlice", f"new-{dra.NVIDIA}"))
        world.run_pass()

        assert told(world, "plain") == ("Running", "")

    def test_a_vm_that_names_it_is_refused(self, world):
        with pytest.raises(Refused, match="sold only to pods"):
            world.create(manifests.vmi("guest", "acme", {self.NAME: 1}))
