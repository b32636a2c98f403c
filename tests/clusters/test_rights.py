"""A cluster that was enrolled before gpuplane asked for some rights, or mirrored some kinds."""

import json
from collections import Counter

import pytest

from clusters import kube, mirror, rights
from clusters.kube import Forbidden, NotFound
from clusters.kube.resources import RESOURCE_SLICES
from clusters.mirror import KINDS, listing, rights_watch
from clusters.mirror.watcher import ClusterWatcher
from clusters.models import Feed
from clusters.objects import facts
from controlplane.console import attention
from controlplane.sandbox import dra, manifests
from controlplane.sandbox.waiting import wait_for
from gpus.admission.checks import workloads
from gpus.admission.checks.survey import Survey
from tenants import events
from tests import factories
from tests.compatibility.releases import RELEASES
from tests.world import PassFailed, pod

ADDED_KINDS = [kind for kind in KINDS if listing.is_dispensable(kind)]
# The first release could list slices, for `cluster check`.
WITHHELD_KINDS = [kind for kind in ADDED_KINDS if kind.resource != RESOURCE_SLICES]
KUBEVIRT_GROUPS = {kube.VMIS.group, kube.INSTANCETYPES.group}


def granted_by_the_first_release():
    objects = RELEASES[0].json("cluster/objects.json")["objects"]
    rules = {each["kind"]: each["rules"] for each in objects if each["kind"] in ("ClusterRole", "Role")}
    return set(rights.permissions({"cluster": rules["ClusterRole"], "kube-system": rules["Role"]}))


class Account(kube.Kube):
    """An API server as an account with these rights sees it. Like the real one, it authorizes first."""

    def __init__(self, granted, absent_groups=()):
        self.granted, self.absent_groups, self.listings = granted, absent_groups, Counter()
        self.items = {kube.CLUSTER_INSTANCETYPES: [manifests.instancetype("large")]}

    def request(self, method, path, body=None, **options):
        if method == "POST":
            asked = rights.Permission(**body["spec"]["resourceAttributes"])
            return {"status": {"allowed": asked in self.granted}}
        there = [each for right in rights.ADDED for each in right.kinds if each.root == path]
        if there[0].group in self.absent_groups:
            raise NotFound("not found", 404)
        return {"resources": [{"name": each.plural} for each in there]}

    def pages(self, resource, namespace=""):
        self.listings[resource] += 1
        if rights.Permission("", resource.group, resource.plural, "", "", "list") not in self.granted:
            raise Forbidden(f"{resource.plural} is forbidden", 403)
        if resource.group in self.absent_groups:
            raise NotFound("not found", 404)
        items = json.loads(json.dumps(self.items.get(resource, [])))
        for item in items:
            item["metadata"].setdefault("uid", item["metadata"]["name"])
        yield {"metadata": {"resourceVersion": "9000"}, "items": items}

    def watch(self, resource, version, seconds):
        return iter(())


@pytest.fixture
def account():
    return Account(granted_by_the_first_release())


@pytest.fixture
def enrolled_earlier(world, account):
    """No watcher runs, so a pass lists what is stale: here, the kinds that have no row and the namespaces."""
    Feed.objects.filter(kind__in=[kind.name for kind in ADDED_KINDS]).delete()
    Feed.objects.filter(kind=kube.NAMESPACES.plural).update(fresh_until=world.clock.now)
    world.api.pages = account.pages
    # A new row is stale from the real time on.
    world.monkeypatch.setattr(Feed._meta.get_field("fresh_until"), "get_default", lambda: world.clock.now)
    return world


def test_the_essential_rights_are_those_that_the_first_release_asked_for():
    assert set(rights.essential()) == granted_by_the_first_release()


def test_pods_start_and_a_withheld_kind_is_not_asked_for_in_every_pass(enrolled_earlier, account):
    world, gpu = enrolled_earlier, enrolled_earlier.gpu_class()
    world.node("n1", gpu, 1)

    _, started = world.start(pod("job", {gpu: 1}))
    world.run_pass()

    assert started["spec"]["nodeName"] == "n1"
    assert {account.listings[kind.resource] for kind in WITHHELD_KINDS} == {1}
    assert Feed.objects.count() == len(KINDS)


def test_a_kind_is_mirrored_once_its_right_is_granted(enrolled_earlier, account):
    world = enrolled_earlier
    world.run_pass()
    account.granted = set(rights.permissions(rights.rules()))
    world.wait(listing.WITHHELD_FOR.total_seconds())

    world.run_pass()

    assert [each.name for each in mirror.live(world.cluster.pk, facts.ClusterInstancetype)] == ["large"]


@pytest.mark.parametrize("resource", [kube.VMS, kube.VMIS])
def test_being_forbidden_a_kind_that_every_release_could_list_fails_the_pass(
    enrolled_earlier, account, resource
):
    account.granted = {asked for asked in account.granted if asked.resource != resource.plural}
    Feed.objects.filter(kind=resource.plural).update(fresh_until=enrolled_earlier.clock.now)

    with pytest.raises(PassFailed, match=f"{resource.plural} is forbidden"):
        enrolled_earlier.run_pass()


def test_the_watcher_adds_the_rows_vouches_for_them_and_notes_what_is_missing(
    transactional_db, account, monkeypatch
):
    cluster = factories.ClusterFactory()
    Feed.objects.filter(kind__in=[kind.name for kind in ADDED_KINDS]).delete()
    monkeypatch.setattr("clusters.mirror.watcher.RETRY_SECONDS", 0)
    monkeypatch.setattr("clusters.mirror.watcher.HEARTBEAT_SECONDS", 0)
    watcher = ClusterWatcher(cluster, account)

    watcher.start()
    try:
        wait_for(lambda: len(watcher._following) == len(KINDS) and watcher._rights._stored)
    finally:
        watcher.stopping.set()
        watcher.join()

    cluster.passes.refresh_from_db()
    assert rights.named(cluster.passes.missing_rights) == list(rights.ADDED)
    assert set(Feed.objects.filter(served=False).values_list("kind", flat=True)) == {
        kind.name for kind in WITHHELD_KINDS
    }
    assert {account.listings[kind.resource] for kind in WITHHELD_KINDS} == {1}


def test_only_rights_that_would_be_of_use_count_as_missing(account):
    account.absent_groups = KUBEVIRT_GROUPS
    assert rights.missing_added(account) == [
        rights.CSI,
        rights.BIND_PODS,
        rights.POD_GROUPS,
        rights.MANAGED_NAMESPACES,
        rights.DRA,
        rights.RUN_LAST,
    ]

    account.absent_groups = set()
    assert rights.missing_added(account) == list(rights.ADDED)

    assert rights.missing_added(Account(set(rights.permissions(rights.rules())))) == []


def test_the_hoster_is_told_once_and_the_overview_says_so_until_it_is_mended(world):
    def shown():
        return [item.message for item in attention.of_fleet([]) if item.label == "Missing rights"]

    for _ in range(2):
        rights_watch.record(world.cluster, [rights.BIND_PODS])
    [message] = shown()
    for _ in range(2):
        rights_watch.record(world.cluster, [])

    for words in ("may not create pods/binding", "can take a held GPU", "cluster add east"):
        assert words in message
    told = events.about(world.cluster).filter(reason__startswith="Rights")
    assert [event.reason for event in told] == ["RightsGranted", "RightsMissing"]
    assert shown() == []


@pytest.mark.parametrize(
    ("mode", "may_bind", "words"),
    [
        ("enforce", True, ""),
        ("enforce", False, "can't start acme/early, created before the gate, without the right"),
        ("observe", True, "acme/early can take a held GPU until the cluster is enforced"),
    ],
)
def test_check_warns_of_a_pod_outside_the_gate_unless_gpuplane_places_it(
    world, account, mode, may_bind, words
):
    gpu, world.cluster.mode = world.gpu_class(), mode
    account.items[kube.PODS] = [pod("early", {gpu: 1})]

    said = workloads.ungated(Survey(world.cluster, account, gpu.offers()), may_bind=may_bind)

    assert words in said
    assert bool(said) == bool(words)


def test_check_lists_each_kind_once(world, account):
    Survey(world.cluster, account, world.gpu_class().offers())

    assert account.listings[RESOURCE_SLICES] == 1
    assert set(account.listings.values()) == {1}


def test_check_finds_the_slices_of_a_cluster_that_has_only_a_beta_api(world, account):
    beta, pages = kube.Resource("resource.k8s.io/v1beta1", "resourceslices"), account.pages
    account.items[beta] = [dra.resource_slice("n1", dra.NVIDIA, [])]

    def without_later_versions(resource, namespace=""):
        if resource.group == beta.group and resource != beta:
            raise NotFound("not found", 404)
        return pages(resource)

    account.pages = without_later_versions

    said = Survey(world.cluster, account, world.gpu_class().offers()).dra.uncovered()
    assert f"devices of {dra.NVIDIA}, gpuplane needs the DRA API of Kubernetes 1.34" in said
