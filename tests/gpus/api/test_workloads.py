from tests.api import refusal
from tests.factories import WorkloadFactory


def test_a_tenant_reads_why_its_workload_waits(acme, east):
    waiting = {"phase": "Waiting", "reason": "NoCapacity", "message": "No node has 1 GPU free."}
    workload = WorkloadFactory(tenant=acme.tenant, cluster=east, name="train", devices=["a"], **waiting)

    assert acme.read(f"workloads/{workload.pk}") == waiting | {
        "id": str(workload.pk),
        "tenant": "acme",
        "kind": "Pod",
        "cluster": "east",
        "namespace": "acme",
        "name": "train",
        "group": "",
        "spot": False,
        "devices": ["a"],
    }


def test_workloads_filter_by_phase_and_kind(acme):
    WorkloadFactory(tenant=acme.tenant, name="pod")
    WorkloadFactory(tenant=acme.tenant, name="vm", kind="VirtualMachine", phase="Stopped")

    assert acme.names("workloads", phase="Stopped") == ["vm"]
    assert acme.names("workloads", kind="Pod") == ["pod"]


def test_not_even_a_hoster_writes_a_workload(hoster):
    assert refusal(hoster.delete(f"workloads/{WorkloadFactory().pk}")) == (405, "method_not_allowed", None)


def test_every_workload_that_is_listed_has_a_tenant(hoster):
    WorkloadFactory(tenant=None, namespace="unassigned")
    assert hoster.names("workloads") == []
