"""What an invitation's link gives, and to whom."""

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from controlplane.console.widgets import url, url_of
from controlplane.logs import JSONFormatter, TextFormatter
from controlplane.processes.ports import free_port
from gpus.models import GPUDevice
from tenants import members, tokens, users
from tenants.callers import Caller
from tenants.models import Event, Member, Membership, Staff, Token
from tests.api import changing_nothing, client_of, person
from tests.controlplane.console import PASSWORD, browser_of, text_of, twice
from tests.controlplane.console.forms import Form, opened, submit, words_of
from tests.factories import TenantFactory
from tests.tenants.people import SERVER, break_mail, link_in, member_of

PAGE = "/admin/invitation/"
DANA = "dana@example.com"


@pytest.fixture
def tenant(db):
    return TenantFactory(name="acme")


@pytest.fixture
def owner(tenant):
    return person(tenant, "owner")


@pytest.fixture
def invitation(tenant, owner):
    return members.invite(tenant, DANA, "member", by=Caller.in_tenant(owner, tenant.pk))


def follow(client, link):
    return Form(client, client.get(link, follow=True))


def gives_nothing(client, link):
    client.get(link)
    people = list(User.objects.values())
    with changing_nothing():
        response = client.post(PAGE, twice("another long one"))
    assert list(User.objects.values()) == people
    return response


def test_a_new_person_sets_a_password_and_is_logged_in(owner, client):
    shown = submit(browser_of(owner), url(Member, "add"), email=" Dana@Example.com ", role="viewer")
    assert "no-store" in shown["Cache-Control"] and "none is set up" in shown.text
    form = follow(client, link_in(shown.text))
    assert "too short" in form.send(**twice("x1")).text
    assert "differ" in form.send(password=PASSWORD, password_again="other").text

    assert "You have joined acme as viewer." in form.send(**twice(PASSWORD)).text

    assert [client.get(path).status_code for path in (url(GPUDevice), url(GPUDevice, "add"))] == [200, 403]
    assert not Staff.objects.exists()
    assert (
        Client().post("/admin/login/", {"username": " DANA@example.com", "password": PASSWORD}).status_code
        == 302
    )


def test_no_page_is_at_the_link_and_no_log_line_holds_its_key(invitation, client, caplog):
    key = invitation.url.partition("key=")[2]

    assert client.get(invitation.url).url == PAGE
    assert key not in client.get(PAGE).text + str(dict(client.session))

    for formatter in (TextFormatter(), JSONFormatter()):
        caplog.handler.setFormatter(formatter)
        # As a mail program may mangle it.
        client.get(f"/invitation/%3Fkey={key}")
    assert caplog.text.count("Not Found") == 2 and key[-20:] not in caplog.text


def _use(invitation, owner):
    follow(Client(), invitation.url).send(**twice(PASSWORD))


def _demote_and_restore(invitation, owner):
    for role in ("member", "owner"):
        members.set_role(member_of(owner), role, by=SERVER)


ENDINGS = {
    "used": _use,
    "expired": lambda invitation, _: Member.objects.filter(user=None).update(expires_at=timezone.now()),
    "withdrawn": lambda invitation, _: members.remove(invitation.member, by=SERVER),
    "replaced": lambda invitation, _: members.invite_again(invitation.member, by=SERVER),
    "inviter demoted for a while": _demote_and_restore,
    "inviter demoted by a script": lambda _, owner: Membership.objects.update(role="member"),
    "inviter removed": lambda _, owner: members.remove(member_of(owner), by=SERVER),
    "inviter disabled": lambda _, owner: users.update(owner, is_active=False, by=None, actor="test"),
    "inviter deleted": lambda _, owner: owner.delete(),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_invitation_that_has_ended_gives_nothing_even_to_an_open_form(ending, invitation, owner, client):
    assert "Join acme" in client.get(invitation.url, follow=True).text

    ENDINGS[ending](invitation, owner)

    response = gives_nothing(client, invitation.url)
    assert response.status_code == 410 and "acme" not in response.text


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_invitation_ends_with_the_token_that_made_it(ending, tenant, client):
    hoster = client_of()
    link = hoster.create("members", tenant="acme", email=DANA, role="owner")["invitation_url"]
    assert client.get(link, follow=True).status_code == 200

    if ending == "revoked":
        tokens.revoke(hoster.token, actor="test")
    else:
        Token.objects.update(expires_at=timezone.now())

    assert gives_nothing(client, link).status_code == 410


@pytest.mark.parametrize("link", [PAGE, f"{PAGE}?key=", f"{PAGE}?key=%00%ff"])
def test_a_made_up_link_gives_nothing(link, invitation, client):
    assert gives_nothing(client, link).status_code == 410


@pytest.mark.parametrize(
    "account", [{"username": "dana", "email": "Dana@example.com"}, {"username": DANA, "is_active": False}]
)
def test_the_link_sets_no_password_on_an_account_that_exists(account, invitation, client):
    form = follow(client, invitation.url)
    User.objects.create_user(**account, password=PASSWORD)

    assert "Log in with it" in form.send(**twice("another long one")).text
    assert "Log in with it" in gives_nothing(client, invitation.url).text
    assert client.get("/admin/").status_code == 302


def test_someone_with_an_account_logs_in_and_gains_the_tenant(tenant, client):
    user = person(TenantFactory(name="globex"), "viewer", password=PASSWORD)
    follow(client, members.invite(tenant, user.email, "owner", by=SERVER).url)

    page = submit(client, f"/admin/login/?next={PAGE}", username=user.email, password=PASSWORD)

    assert "You have joined acme as owner." in Form(client, page).send().text
    assert client.get(url(Member, "add")).status_code == 200 and user.memberships.count() == 2


def test_someone_elses_invitation_gives_nothing_and_offers_to_log_out(invitation):
    stranger = browser_of(person(TenantFactory(), "owner"))

    response = gives_nothing(stranger, invitation.url)

    assert response.status_code == 403 and "someone else" in response.text
    assert "Set my password" in stranger.post(PAGE, {"log_out": ""}, follow=True).text


@pytest.mark.parametrize("is_superuser", [False, True])
def test_staff_cannot_accept_and_so_lose_the_fleet(is_superuser, invitation):
    staff = browser_of(User.objects.create_user("dana", DANA, is_staff=True, is_superuser=is_superuser))

    assert "staff" in words_of(gives_nothing(staff, invitation.url))


def test_a_form_accepts_only_the_invitation_that_it_showed(invitation, client):
    form = follow(client, invitation.url)
    client.get(members.invite(TenantFactory(), "other@example.com", "owner", by=SERVER).url)

    with changing_nothing():
        assert "another invitation" in form.send(**twice(PASSWORD)).text


def test_whoever_took_an_address_gets_none_of_its_later_invitations(invitation, owner):
    follow(squatter := Client(), invitation.url).send(**twice(PASSWORD))
    later = members.invite(TenantFactory(name="globex"), DANA, "owner", by=SERVER)

    assert "globex" not in text_of(squatter, "/admin/") and squatter.get(PAGE).status_code == 410
    assert "No mail has shown" in text_of(browser_of(owner), url_of(invitation.member))

    follow(squatter, later.url).send()
    assert "has not shown" in Event.objects.get(reason="Joined", tenant__name="globex").message


def test_reloading_the_page_with_a_link_leaves_the_link_working(invitation, owner, client):
    form = opened(browser_of(owner), url_of(invitation.member, "invite"))
    link = link_in(form.send().text)

    assert "sent before" in form.send().text
    assert client.get(link, follow=True).status_code == 200


@pytest.mark.django_db(transaction=True)
def test_the_console_says_that_the_mail_failed_and_still_shows_the_link(owner, settings, client):
    break_mail(settings, free_port())

    shown = submit(browser_of(owner), url(Member, "add"), email=DANA).text

    assert "could not be sent" in shown and client.get(link_in(shown), follow=True).status_code == 200
