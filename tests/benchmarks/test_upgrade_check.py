"""Each rule of the upgrade's check, shown a history that breaks it."""

from dataclasses import replace

import pytest

from benchmarks.upgrade.checking import Diary, Pod, Sample, violations

HOLD = {"id": 1, "name": "hold", "count": 2, "node": "n1", "placed": True, "released": False}
OWN = Pod("own", "n1", 2, hold="hold")
OTHER = Pod("other", "n1", 2)


def record(start=0, end=None, **fields):
    usual = {"device_id": 1, "device": "hold", "workload": "", "count": 2, "estimated": False}
    return usual | {"start": start, "end": end} | fields


OTHERS = record(device_id=2, device="other-1", workload="Pod/bo/other")
SOUND = (record(end=9), record(9), OTHERS)


def found(holds=(HOLD,), pods=(OWN, OTHER), records=SOUND, given_up=None):
    """`holds` and `pods` are what the second of two halves shows."""
    samples = [Sample(at, at + 0.1, [HOLD], {OWN, OTHER}) for at in range(1, 10)]
    samples += [Sample(at, at + 0.1, list(holds), set(pods)) for at in range(10, 20)]
    return violations(samples, list(records), Diary({"hold": (0, 2)}, given_up or {}))


def test_a_sound_history_breaks_nothing():
    assert found() == []


def test_what_a_tenant_gave_up_may_go():
    ended = [record(end=10), OTHERS | {"end": 10}]

    assert found([], [], ended, dict.fromkeys(["hold", "own", "other"], 9.5)) == []


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ({"holds": []}, "never released"),
        ({"holds": [HOLD | {"count": 1}]}, "never released, and has 1"),
        ({"holds": [HOLD | {"node": "n2"}]}, "and became"),
        ({"holds": [HOLD | {"placed": False}]}, "and became"),
        ({"holds": [HOLD | {"id": 2}]}, "and became"),
        ({"pods": [OWN, OTHER, Pod("third", "n1", 1)]}, "5 of the 4 GPUs"),
        ({"pods": [OWN, OTHER, replace(OWN, name="twin")]}, "2 workloads run on hold"),
        ({"pods": [OWN, OTHER, replace(OWN, name="far", node="n2")]}, "not those of hold"),
        ({"pods": [OTHER]}, "own ended"),
        ({"records": [record(end=9), record(9.001), OTHERS]}, "a gap"),
        ({"records": [record(end=9.001), record(9), OTHERS]}, "an overlap"),
        ({"records": [record(end=9), OTHERS]}, "hold had 2 GPUs at 9 (Unix time), and is billed for 0"),
        ({"records": [record(), OTHERS | {"count": 3}]}, "is billed for 3"),
        ({"records": [record()]}, "other had 2 GPUs"),
        ({"pods": [OWN], "given_up": {"other": 9.5}}, "other had 0 GPUs"),
    ],
)
def test_a_breach_is_noticed(history, words):
    assert words in "\n".join(found(**history))
