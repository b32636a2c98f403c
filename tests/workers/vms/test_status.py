"""What a VM says of the states that the live tests don't reach."""

import pytest

from controlplane.sandbox.kubevirt.statuses import condition
from gpus.models import GPUDevice, Workload
from tests.factories import VMFactory
from workers.terms import VMPhase
from workers.vms import status
from workers.vms.manifests import BOOT
from workers.vms.status import Seen, Status

IMPORTED = {"status": {"phase": "Succeeded"}}


def guest(*conditions, phase="Running", boot="1"):
    return {"metadata": {"annotations": {BOOT: boot}}, "status": {"phase": phase, "conditions": conditions}}


def workload(phase, reason):
    return Workload(phase=phase, reason=reason, message="Why.")


CASES = {
    "scheduled": ({"guest": guest(phase="Scheduled")}, "Starting", "Scheduled"),
    "of an earlier start": ({"guest": guest(boot="0")}, "Starting", "Restarting"),
    "paused": (
        {"guest": guest(condition("Paused", True, "PausedIOError", "Full."))},
        "Error",
        "PausedIOError",
    ),
    "evicted": ({"guest": guest(condition("Ready", False, "PodTerminating"))}, "Stopping", "ShuttingDown"),
    "reclaimed": ({"guest": guest(), "workload": workload("Stopping", "Reclaimed")}, "Stopping", "Reclaimed"),
    "on a dead node": (
        {"guest": guest(), "workload": workload("Waiting", "NodeNotReady")},
        "Error",
        "NodeNotReady",
    ),
    "refused": ({"workload": workload("Waiting", "StartRefused")}, "Error", "StartRefused"),
    "over quota": ({"workload": workload("Waiting", "QuotaExceeded")}, "Waiting", "QuotaExceeded"),
    "failed before this start": (
        {"workload": workload("Stopped", "CrashLoopBackOff")},
        "Starting",
        "Pending",
    ),
    "no storage": (
        {"disk": {"status": {"conditions": [condition("Bound", False, "ErrClaimNotValid", "No class.")]}}},
        "Error",
        "ErrClaimNotValid",
    ),
    "running despite a refusal": (
        {"guest": guest(), "obstacle": Status(VMPhase.ERROR, "Refused")},
        "Running",
        "Refused",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_vm_that_should_run(case):
    seen, *expected = CASES[case]
    usual = {"disk": IMPORTED, "guest": None, "workload": None, "holds": []}

    assert list(status.of(VMFactory.build(), Seen(**usual | seen))[:2]) == expected


def test_it_has_stopped_only_once_its_hold_is_idle():
    vm, hold = VMFactory.build(should_run=False), GPUDevice(phase="Attached", attachment_id=1)

    assert status.of(vm, Seen(IMPORTED, None, None, [hold])).phase == "Stopping"
    assert status.of(vm, Seen(IMPORTED, None, None, [GPUDevice(phase="Bound")])) == Status(VMPhase.STOPPED)
