from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.utils import timezone

from controlplane.processes.ports import free_port
from tenants import mail, members, tasks
from tenants.models import Event, Member, Membership
from tests.api import answer, changing_nothing, client_of, person, refusal, stored
from tests.tenants.people import break_mail, invited, link_in, member_of, set_up_mail

DANA = {"email": "dana@example.com", "role": "member"}
committing = pytest.mark.django_db(transaction=True)


@pytest.fixture
def owner(acme):
    client = client_of(acme.tenant, made_by=person(acme.tenant, "owner"))
    client.read("me")
    return client


def test_the_link_is_shown_once_and_stored_nowhere(owner):
    made = owner.create("members", email="  Dana@Example.COM ", role="Viewer")

    key = made["invitation_url"].partition("?key=")[2]
    assert len(key) > 40 and key not in str(stored())
    assert (made["email"], made["role"], made["status"]) == ("dana@example.com", "viewer", "Invited")
    assert made["mail"] == "not_set_up"
    assert owner.list("members", email="DANA@example.com") == [
        {name: value for name, value in made.items() if name not in ("invitation_url", "mail")}
    ]


@committing
def test_it_is_mailed_once_outside_a_transaction_and_a_dry_run_or_replay_has_no_link(
    owner, settings, mailoutbox, monkeypatch
):
    set_up_mail(settings)
    in_transaction, send = [], mail.send
    monkeypatch.setattr(mail, "send", lambda m: in_transaction.append(connection.in_atomic_block) or send(m))

    rehearsed = answer(owner.request("POST", "members", DANA, query={"dry_run": "true"}))
    first, again = (
        answer(owner.request("POST", "members", DANA, headers={"Idempotency-Key": "1"}), 201)
        for _ in range(2)
    )

    (sent,) = mailoutbox
    assert (sent.to, link_in(sent.body), first["mail"]) == ([DANA["email"]], first["invitation_url"], "sent")
    assert [(each["invitation_url"], each["mail"]) for each in (rehearsed, again)] == [(None, None)] * 2
    assert in_transaction == [False] and first["invitation_url"][-40:] not in str(stored())


@committing
def test_a_mail_that_fails_is_said_and_the_invitation_stays(owner, settings, caplog):
    break_mail(settings, free_port())

    made = owner.create("members", **DANA)

    assert (made["mail"], "could not be sent" in made["warnings"][0]) == ("failed", True)
    assert owner.read(f"members/{made['id']}")["status"] == "Invited"
    assert "Connection refused" in caplog.text and made["invitation_url"][-40:] not in caplog.text


@committing
def test_mail_is_limited_for_an_address_and_for_a_tenant(owner, settings, mailoutbox, monkeypatch):
    set_up_mail(settings)
    hour = timezone.now()
    monkeypatch.setattr(mail, "_this_hour", lambda: hour)
    monkeypatch.setattr(members, "MAILS_PER_TENANT_HOUR", 4)
    path = f"members/{owner.create('members', **DANA)['id']}/invite"

    repeats = [answer(owner.post(path))["mail"] for _ in range(3)]
    others = [owner.create("members", email=f"{name}@example.com", role="viewer")["mail"] for name in "ab"]

    assert (repeats, others, len(mailoutbox)) == (["sent", "sent", "limited"], ["sent", "limited"], 4)
    hour += timedelta(hours=1)
    assert answer(owner.post(path))["mail"] == "sent"


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        ({"email": "dana"}, (400, "invalid", "email")),
        ({"email": "a@example.com, b@example.com"}, (400, "invalid", "email")),
        ({"email": "a@example.com\nBcc: b@example.com"}, (400, "invalid", "email")),
        ({"email": '"a\\\rb"@example.com'}, (400, "invalid", "email")),
        ({"email": "a" * 150 + "@example.com"}, (400, "max_length", "email")),
        ({"email": "OWNER@acme.example"}, (409, "name_taken", "email")),
        ({"email": "Pending@example.com"}, (409, "name_taken", "email")),
        ({"role": "admin"}, (400, "invalid_choice", "role")),
        ({"role": None}, (400, "null", "role")),
    ],
)
def test_bad_input_is_refused(body, refused, owner):
    invited(owner.tenant, "pending@example.com")
    with changing_nothing():
        assert refusal(owner.post("members", **DANA | body)) == refused


def test_open_invitations_are_limited(owner, monkeypatch):
    monkeypatch.setattr(members, "MOST_INVITATIONS", 1)
    invited(owner.tenant, "pending@example.com")

    assert refusal(owner.post("members", **DANA)) == (409, "too_many", None)


def test_an_expired_invitation_is_listed_and_renewed_and_in_the_end_pruned(owner):
    first = owner.create("members", **DANA)
    Member.objects.filter(user=None).update(expires_at=timezone.now())
    tasks.prune()
    assert owner.read(f"members/{first['id']}")["status"] == "Expired"

    again = owner.create("members", **DANA | {"role": "owner"})

    assert (again["id"], again["status"], again["role"]) == (first["id"], "Invited", "owner")
    Member.objects.filter(user=None).update(expires_at=timezone.now() - timedelta(days=31))
    tasks.prune()
    assert [member["status"] for member in owner.list("members")] == ["Active"]


def test_an_owner_changes_a_role_and_removes_and_the_timeline_says_so(owner):
    path = f"members/{member_of(person(owner.tenant, 'member')).pk}"

    assert owner.change(path, role="billing")["role"] == "billing"
    assert refusal(owner.patch(path, role=None)) == (400, "invalid_choice", "role")
    assert refusal(owner.patch(path, email="me@example.com")) == (400, "immutable", "email")
    assert refusal(owner.post(f"{path}/invite")) == (409, "accepted", None)
    assert owner.delete(path).status_code == 204

    said = Event.objects.filter(kind="member").order_by("pk").values_list("message", flat=True)
    assert list(said) == ["Changed role to billing.", "Removed."]
    assert refusal(owner.delete(f"members/{owner.list('members')[0]['id']}")) == (409, "last_owner", None)


def test_a_member_without_a_role_can_be_sent_back_as_read_and_a_superuser_is_hidden(owner, hoster):
    for user in (User.objects.create_user("dana", is_staff=True), User.objects.create_superuser("root")):
        Membership.objects.create(user=user, tenant=owner.tenant)

    _, dana = owner.list("members")

    assert (dana["username"], dana["role"], dana["email"]) == ("dana", None, "")
    assert answer(owner.request("PUT", f"members/{dana['id']}", dana)) == dana
    assert len(hoster.list("members")) == 3


def test_a_hoster_names_the_tenant(hoster, acme):
    assert refusal(hoster.post("members", **DANA)) == (400, "required", "tenant")
    assert hoster.create("members", **DANA, tenant="acme")["tenant"] == "acme"
