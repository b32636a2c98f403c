"""What holds for every page that the console has."""

import re
from dataclasses import replace

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import Group, User
from django.db import connection, models
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from clusters.models import Cluster, Kubeconfig, Namespace, PassState
from controlplane.console.widgets import url, url_of
from gpus.models import (
    Adjustment,
    Budget,
    ClassStatus,
    Earning,
    GPUClass,
    GPUDevice,
    Incident,
    Node,
    Price,
    Quota,
    Reservation,
    Statement,
    UsageRecord,
    Workload,
)
from tenants.models import Event, Member, Tenant, Token, Webhook
from tests.controlplane.console import PAGES, ROLES, crawl, one_of_everything, signed_in, text_of
from workers.models import VM, Machine, SSHKey, VMImage, WorkerPool

STAFF = set(PAGES) - {User, Group, AccessAttempt}
READS = {
    "superuser": set(PAGES),
    "operator": STAFF,
    "viewer": STAFF,
    "billing": {
        Tenant,
        Quota,
        Price,
        GPUClass,
        GPUDevice,
        Reservation,
        UsageRecord,
        Earning,
        *(Statement, Adjustment, Budget),
        Incident,
        VM,
        VMImage,
    },
    "member": {
        Tenant,
        Namespace,
        Quota,
        Price,
        GPUDevice,
        Reservation,
        Workload,
        WorkerPool,
        VM,
        SSHKey,
        Kubeconfig,
        UsageRecord,
        Earning,
        *(Statement, Adjustment, Budget),
        Event,
        Token,
        Webhook,
        Incident,
    },
}
READS |= dict.fromkeys(("tenant-owner", "tenant-member", "tenant-viewer"), READS["member"] | {Member})
READS["tenant-billing"] = READS["billing"] & READS["member"]
MARKUP = '"><b id=x>'


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reads_its_pages_and_no_others(role, rows):
    client = signed_in(role, rows[Tenant])
    for model, row in rows.items():
        expected = 200 if model in READS[role] else 403
        assert client.get(url(model)).status_code == expected, model
        assert client.get(url_of(row)).status_code == expected, model
    assert client.get("/admin/map/").status_code == (200 if Node in READS[role] else 403)
    assert client.get("/admin/calendar/").status_code == (200 if GPUClass in READS[role] else 403)
    assert rows.keys() == PAGES.keys()


@pytest.mark.parametrize("role", ROLES)
def test_no_link_leads_a_role_to_a_page_it_may_not_open(role, rows):
    pages = crawl(signed_in(role, rows[Tenant]))
    assert {url(model) for model in READS[role]} <= pages.keys()


def test_every_page_of_an_empty_install_opens(superuser):
    assert "Nothing here yet" in crawl(superuser)[url(Cluster)]


def test_nothing_opens_without_a_login(client, rows):
    for path in (
        "/admin/",
        "/admin/map/",
        "/admin/calendar/",
        "/admin/queue/",
        url(Reservation, "slots"),
        url(UsageRecord, "export"),
        *map(url, rows),
        *map(url_of, rows.values()),
    ):
        assert client.get(path).url.startswith("/admin/login/"), path


def test_a_member_cant_open_another_tenants_rows(rows):
    theirs = one_of_everything("globex")
    owner = signed_in("tenant-owner", rows[Tenant])
    for model in READS["tenant-owner"]:
        assert owner.get(url_of(theirs[model])).status_code == 404, model


def test_a_link_to_a_row_of_another_of_a_members_tenants_leads_there(rows):
    theirs = one_of_everything("globex")
    owner = signed_in("tenant-owner", rows[Tenant])
    User.objects.get(username="tenant-owner").memberships.create(tenant=theirs[Tenant], role="viewer")
    for model in READS["tenant-owner"]:
        assert "You are in globex now." in text_of(owner, url_of(theirs[model])), model
        assert "You are in acme now." in text_of(owner, url_of(rows[model])), model


def test_a_member_cant_find_a_node_by_searching_or_filtering(rows):
    member = signed_in("member", rows[Tenant])
    for model in (GPUDevice, Event):
        assert "Nothing matches" in text_of(member, url(model), q="metal")
    for query in ({"node": "acme-metal"}, {"node__startswith": "a"}):
        assert member.get(url(GPUDevice), query).status_code == 400


def test_a_hidden_column_cant_be_filtered_by(operator):
    assert operator.get(url(Token), {"digest__startswith": "a"}).status_code == 400


def test_each_list_runs_as_many_queries_for_many_rows_as_for_one(superuser, rows):
    def counts():
        found = {}
        for path in ("/admin/", "/admin/map/", "/admin/calendar/", "/admin/queue/", *map(url, PAGES)):
            with CaptureQueriesContext(connection) as queries:
                text_of(superuser, path)
            found[path] = len(queries)
        return found

    few = counts()
    for number in range(12):
        one_of_everything(f"more-{number}")
    assert counts() == few


@pytest.mark.parametrize("model", PAGES, ids=lambda model: model.__name__)
def test_each_list_searches_filters_and_sorts(model, superuser, rows):
    other = one_of_everything("globex")
    found = text_of(superuser, url(model), q="acme")
    assert url_of(rows[model]) in found and url_of(other[model]) not in found
    links = set(re.findall(r'href="(\?[^"]+)"', text_of(superuser, url(model))))
    assert any(not link.startswith("?o=") for link in links)
    for link in links:
        assert superuser.get(url(model) + link.replace("&amp;", "&")).status_code == 200, link
    for kind in PAGES[model].filters:
        for nonsense in ("nothing-has-this", "\0"):
            response = superuser.get(url(model), {kind.parameter_name: nonsense})
            assert response.status_code == 302 or "Nothing matches" in response.text


def test_each_row_is_found_by_its_name_as_it_is_shown(superuser, rows):
    other = one_of_everything("globex")
    for model in rows.keys() - {Event}:
        found = text_of(superuser, url(model), q=PAGES[model].name_of(rows[model]))
        assert url_of(rows[model]) in found and url_of(other[model]) not in found, model


@pytest.mark.parametrize(
    ("model", "at_rest", "under_way"),
    [
        (GPUDevice, {}, {"move_to": "*"}),
        (Workload, {"phase": "Running"}, {"phase": "Starting"}),
        (WorkerPool, {"ready_replicas": 1, "current_replicas": 1, "reason": ""}, {"replicas": 2}),
        (VM, {}, {"phase": "Starting"}),
        (Machine, {}, {"phase": "Provisioning"}),
        (Node, {}, {"draining_since": timezone.now()}),
    ],
)
def test_only_pages_of_things_in_progress_refresh(model, at_rest, under_way, operator, rows):
    for values, refreshes in ((at_rest, False), (under_way, True)):
        model.objects.update(**values)
        for path in (url(model), url_of(rows[model])):
            assert ("data-refreshes" in text_of(operator, path)) is refreshes, path


def test_a_row_that_goes_while_it_is_watched_leads_to_its_list(operator, rows):
    path = url_of(rows[WorkerPool])
    rows[WorkerPool].delete()

    assert operator.get(path).status_code == 404
    assert operator.get(path, headers={"X-Refresh": "1"}).url == url(WorkerPool)
    assert "The worker pool is gone now." in text_of(operator, url(WorkerPool))


def test_giving_columns_other_titles_changes_nothing_but_the_titles(superuser, rows, monkeypatch):
    def shapes():
        """Each page's tags, without their attributes and text."""
        return {path: re.findall(r"<(\w+)", text) for path, text in crawl(superuser).items()}

    before = shapes()
    for page in PAGES.values():
        for name in ("columns", "details"):
            retitled = [replace(column, title=column.title[::-1]) for column in getattr(page, name)]
            monkeypatch.setattr(page, name, retitled)

    assert "sutatS" in text_of(superuser, url(GPUDevice))
    assert shapes() == before


def test_markup_stays_text_on_every_page(superuser, rows):
    for model in {*PAGES, PassState} - {User, Group}:
        texts = [f for f in model._meta.fields if isinstance(f, models.CharField | models.TextField)]
        free = [
            field.name
            for field in texts
            if not field.choices and not field.name.endswith(("_per_gpu", "month"))
        ]
        model.objects.exclude(pk=rows[VM].gpu_class_id if model is GPUClass else None).update(
            **dict.fromkeys(free, MARKUP)
        )
    Group.objects.filter(pk=rows[Group].pk).update(name=MARKUP)
    ClassStatus.objects.update(conditions=[{"type": MARKUP, "message": MARKUP}], exclusions={MARKUP: 1})
    GPUDevice.objects.update(reason=MARKUP, exclusions={MARKUP: 1}, for_vm=f"{MARKUP}/{MARKUP}")
    GPUClass.objects.update(node_selector={MARKUP: MARKUP})
    Node.objects.update(gpus={MARKUP: rows[Node].gpus["acme-class"]})
    User.objects.filter(pk=rows[User].pk).update(username=MARKUP)
    pages = crawl(superuser)
    del (
        pages[url(UsageRecord, "export")],
        pages[url(UsageRecord, "export_summary")],
        pages[url(Statement, "export")],
    )
    assert [path for path, text in pages.items() if "<b id=x>" in text] == []
    for path in ("/admin/", "/admin/map/", url_of(rows[Cluster])):
        assert "&lt;b id=x&gt;" in pages[path]


def test_no_page_shows_a_secret(superuser, rows):
    secrets = [
        "stand-in-token",
        "PRIVATE KEY",
        "hush",
        rows[Cluster].webhook_secret.open(),
        rows[Token].digest,
        rows[Member].digest,
    ]
    # The start of every Fernet token and password hash.
    for path, text in crawl(superuser).items():
        assert not [secret for secret in (*secrets, "gAAAA", "md5$") if secret in text], path


def test_a_missing_or_malformed_id_is_a_page_that_says_so(superuser):
    for path in (url(Tenant, "change", "nonsense"), url(User, "edit", "9" * 30), url(User, "change", "x")):
        response = superuser.get(path)
        assert (response.status_code, "no such page or object" in response.text) == (404, True)
