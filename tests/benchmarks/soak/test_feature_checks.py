"""The checker's rules for each feature: a state that breaks one, beside the nearest state that doesn't."""

import json
import pkgutil
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from standardwebhooks import Webhook

from benchmarks.soak.checker import incidents, spot, statements, webhooks
from benchmarks.soak.checker.violations import PROMISES
from benchmarks.soak.diary import Diary, Endpoint, Post
from benchmarks.soak.sabotage import SABOTAGES
from benchmarks.soak.terms import BYSTANDER, DRA_DRIVER, NOTICE_SECONDS
from tests.benchmarks.soak.states import (
    HOLD,
    NODE,
    POD,
    USED,
    device,
    device_of,
    lasting,
    record,
    sample,
    violations,
)

WAITS = {"phase": "Pending", "node": "", "reason": "NoCapacity", "message": "There is no room."}
UNWELL = replace(NODE, healthy=False)
SPOT = replace(POD, spot=True)
FIRST, SECOND = (replace(POD, uid=uid, name=uid, gpus=1, app="job", group_size=2) for uid in "ab")
AT_THE_GATE = replace(SECOND, node="", gated=True)
GUEST = replace(POD, vm="kept-1")
SECRET = "whsec_c2VjcmV0IG9mIGFuIGVuZHBvaW50"


def booking(**fields):
    row = {"id": 1, "name": "llm", "tenant": "ada", "nodes": 1, "gpus_per_node": 2, "phase": "Booked"}
    row |= {"at_risk": False, "released": False, "reason": "", "booked_nodes": ["n1"], "failing_nodes": []}
    return {"reservations": [row | {"start": 2000, "end": 3000, "told": []} | fields]}


def vm(**fields):
    row = {"tenant": "bo", "name": "kept-1", "count": 2, "phase": "Running", "should_run": True}
    return {"vms": [row | {"boot": 1, "message": "", "deleted": False} | fields]}


def budget(action, spent):
    return {
        "budgets": [{"tenant": "ada", "action": action, "amount": 1, "spent": spent, "exceeded_at": None}]
    }


def issued(digest):
    return sample(statements=[{"month": "2000-01", "digest": digest}])


def with_cards(*names):
    pod = replace(POD, resource=DRA_DRIVER, cards=tuple(("n1", name) for name in names))
    return [sample(pods=[pod])]


def reclaimed(grace, at_first=None):
    victim = [device_of(SPOT, spot=True, reclaimed=True)]
    return [sample(victim, [replace(SPOT, grace=at_first)]), *lasting(victim, [replace(SPOT, grace=grace)])]


def borrowing(lend):
    return lasting([device(count=4, lend=lend), device_of(SPOT, spot=True)], [SPOT], quota=9)


def inside(count=2, firm_end=None):
    hold = device(tenant="bo", shared=True, count=count, firm_end=firm_end)
    return lasting([hold, device_of(POD, within="hold-1")])


def guest_on(**fields):
    return lasting([device_of(GUEST, held=True, for_vm="bo/kept-1")], [GUEST], **vm(**fields))


def moved_off(node):
    return [sample(node=node, **booking()), sample(node=node, **booking(booked_nodes=["n2"]))]


def stopped_vm(**hold):
    return sample([device(for_vm="bo/kept-1", **hold)], [], **vm(phase="Stopped", should_run=False))


CASES = {
    "and has": (with_cards("a", "b"), with_cards("a", "a")),
    "run inside": (inside(), inside(count=1)),
    "and pods with": (
        borrowing(True),
        [sample([USED, device_of(big := replace(SPOT, uid="s", gpus=3), spot=True)], [POD, big], quota=9)],
    ),
    "isn't lent": (borrowing(True), borrowing(False)),
    "isn't made to go": (reclaimed(NOTICE_SECONDS), reclaimed(None)),
    "notice of only": (reclaimed(1, at_first=2 * NOTICE_SECONDS), reclaimed(1)),
    "past its start": (
        lasting(**booking(start=1000, at_risk=True, told=["AtRisk"])),
        lasting(**booking(start=1000)),
    ),
    "no event says so": ([sample(**booking())], [sample(**booking(at_risk=True))]),
    "lost its place": (moved_off(UNWELL), moved_off(NODE)),
    "is Active with": (
        [sample([device(reservation=1), USED], **booking(phase="Active"))],
        [sample([device(reservation=1), USED], **booking(phase="Active", nodes=2))],
    ),
    "is not stopped": (inside(firm_end=2000), inside(firm_end=1100)),
    "kept at the gate": tuple(
        lasting(pods=[POD, replace(POD, uid="b", namespace=BYSTANDER, node="", gated=True)], seconds=seconds)
        for seconds in (15, 30)
    ),
    "No pass has succeeded": (lasting(), lasting(passes=[{"succeeded_at": 999}])),
    "members of": (
        [sample([device_of(FIRST), device_of(SECOND)], [FIRST, SECOND])],
        [sample([device_of(FIRST), device_of(SECOND, **WAITS)], [FIRST, AT_THE_GATE])],
    ),
    "left at the gate": tuple(
        lasting([device_of(FIRST), device_of(SECOND)], [FIRST, AT_THE_GATE], seconds=seconds)
        for seconds in (5, 15)
    ),
    "given up its GPUs": ([stopped_vm(), stopped_vm()], [stopped_vm(), stopped_vm(**WAITS)]),
    "doesn't stop": (guest_on(), guest_on(should_run=False)),
    "doesn't start": tuple(
        lasting([device(for_vm="bo/kept-1")], [], **vm(phase="Error", message=message))
        for message in ("KubeVirt says: failed calling webhook", "KubeVirt says: denied the request")
    ),
    "and says Starting": (guest_on(), guest_on(phase="Starting")),
    "no incident": (lasting(node=UNWELL, incidents=[{"node": "n1"}]), lasting(node=UNWELL)),
    "though its budget": tuple(
        [sample([USED], **budget("block", spent)), sample([HOLD, USED], **budget("block", spent))]
        for spent in (0.5, 1)
    ),
    "long after": (lasting(**budget("block", 2)), lasting(**budget("stop", 2))),
    "have changed": ([issued("a"), issued("a")], [issued("a"), issued("b")]),
}


@pytest.mark.parametrize("words", CASES)
def test_a_rule_passes_the_sound_state_and_notices_the_other(words):
    sound, unsound = CASES[words]
    diary = Diary(members={("bo", "job"): {"a", "b"}})

    assert violations(*sound, diary=diary) == set()
    assert any(words in violation.what for violation in violations(*unsound, diary=diary))


def test_a_group_may_not_start_before_its_last_member_exists():
    (violation,) = violations(
        sample([device_of(FIRST)], [FIRST]), diary=Diary(members={("bo", "job"): {"a"}})
    )

    assert violation.promise == "Groups"


@pytest.mark.parametrize(
    ("fields", "complaints"), [({}, 0), ({"count": 2}, 1), ({"start": 1020, "end": 1030}, 1)]
)
def test_a_hold_earns_only_for_what_its_borrower_is_billed(fields, complaints):
    earning = record(count=1, borrower_id=2) | fields

    assert len(list(spot.audit_earnings([earning], [record(), record(device_id=2, count=1)]))) == complaints


@pytest.mark.parametrize(("clock_error", "is_excused"), [(0, False), (1, False), (4, True)])
def test_two_loans_of_one_gpu_may_overlap_only_by_a_clocks_error(clock_error, is_excused):
    loans = [record(count=1, borrower_id=2, end=1014), record(count=1, borrower_id=3, start=1010, end=1014)]
    records = [record(device_id=device_id, count=1) for device_id in (1, 2, 3)]

    assert (list(spot.audit_earnings(loans, records, lambda _: clock_error)) == []) == is_excused


@pytest.mark.parametrize(("passes_at", "complaints"), [((20, 21, 22, 23), 0), ((20, 21, 35, 36), 1)])
def test_an_incident_is_due_only_once_passes_have_followed_the_grace(passes_at, complaints):
    def at(second):
        passed_at = max((each for each in passes_at if each <= second), default=0)
        return sample(
            node=UNWELL, at=1000 + second, passes=[{"error": "", "age": 0, "succeeded_at": passed_at}]
        )

    assert len(violations(*map(at, range(40)))) == complaints


@pytest.mark.parametrize(("synced_at", "complaints"), [(989, 0), (991, 1)])
def test_an_incident_is_due_only_once_the_watches_are_back(synced_at, complaints):
    samples = lasting(node=UNWELL, node_feeds=[{"synced_at": 1000}, {"synced_at": synced_at}])

    assert len(violations(*samples, diary=Diary(reconnected_at=990))) == complaints


@pytest.mark.parametrize(
    ("credited", "whole", "complaints"),
    [("0.12", ["1"], 0), ("0.24", [], 1), ("0.11", ["1"], 1), ("0.11", [], 0)],
)
def test_a_credit_is_never_more_than_was_charged_and_in_the_end_all_of_it(credited, whole, complaints):
    row = {
        "id": 1,
        "node": "n1",
        "tenant": "ada",
        "credited": Decimal(credited),
        "charged": Decimal("0.1234"),
    }

    assert len(list(incidents.audit_credits([row], whole))) == complaints


LINE = {"rate": ["h100", "held", "36", False, False], "time": 10_000_000, "amount": "0.10"}
CORRECTION = LINE | {"time": -4_000_000, "amount": "-0.04", "corrects": "2000-01"}
GOODWILL = {"adjustment_id": "goodwill", "amount": "-1.50"}


@pytest.mark.parametrize(
    ("next_lines", "told", "words"),
    [
        ([CORRECTION], 1, None),
        ([], 1, "10000000 GPU-microseconds"),
        ([CORRECTION | {"amount": "-0.05"}], 1, "5 cents"),
        ([CORRECTION, GOODWILL], 1, "The adjustment"),
        ([CORRECTION], 2, "announced 2 times"),
    ],
)
def test_a_month_and_its_corrections_add_up_to_its_usage(next_lines, told, words):
    first = {"id": "1", "tenant": "ada", "month": "2000-01", "lines": [LINE, GOODWILL], "told": 1}
    used = {"tenant": "ada", "month": "2000-01", "gpu_class": "h100", "kind": "held"}
    books = {
        "statements": [first, first | {"id": "2", "month": "2000-02", "lines": next_lines, "told": told}],
        "adjustments": [{"id": "goodwill", "statement": "1"}],
        "used_in_closed_months": [used | {"price": Decimal("36.000000"), "seconds": Decimal(6)}],
    }

    assert [words in violation.what for violation in statements.audit(books)] == ([True] if words else [])


def posted(event, secret=SECRET, is_accepted=True):
    body, now = json.dumps({"data": event}), datetime.now(UTC)
    headers = {"webhook-id": "e1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(secret).sign("e1", now, body)
    return Diary(
        endpoints={"ada": Endpoint(SECRET, 0)}, posts=[Post("ada", headers, body.encode(), is_accepted)]
    )


@pytest.mark.parametrize(
    ("diary", "complaints"),
    [
        (posted({"tenant": "ada"}), 0),
        (posted({"tenant": "ada"}, secret="whsec_b3RoZXI="), 1),
        (posted({"tenant": "bo"}), 1),
        (posted({"tenant": "ada", "detail": "On n1."}), 1),
    ],
)
def test_a_request_is_signed_and_has_only_what_its_tenant_may_read(diary, complaints):
    assert len(violations(sample(), diary=diary)) == complaints


@pytest.mark.parametrize(("is_accepted", "complaints"), [(True, 0), (False, 1)])
def test_an_event_has_arrived_only_once_it_was_accepted(is_accepted, complaints):
    events = [
        {"id": f"e{n}", "tenant": name, "reason": "Placed", "at": 1} for n, name in ((1, "ada"), (2, "bo"))
    ]

    assert len(list(webhooks.undelivered(events, posted({}, is_accepted=is_accepted)))) == complaints


def test_every_promise_has_a_sabotage_whose_target_exists():
    assert {sabotage.promise for sabotage in SABOTAGES.values()} == set(PROMISES)
    assert all(callable(pkgutil.resolve_name(sabotage.target)) for sabotage in SABOTAGES.values())


def test_the_time_of_a_cut_is_not_held_against_a_vm_that_does_not_start():
    unstarted = lasting([device(for_vm="bo/kept-1")], [], **vm())

    assert {violation.promise for violation in violations(*unstarted)} == {"VMs"}
    assert violations(*unstarted, diary=Diary(is_cut_off=True)) == set()
