"""A release's database, state folder and backup open whole after today's migrations."""

import csv
from dataclasses import dataclass

import psycopg
import pytest
import yaml

from controlplane.sandbox.installation import Installation
from tests.compatibility import probes, visiting
from tests.compatibility.comparing import lost
from tests.compatibility.releases import write_sqlite


@dataclass
class Opened:
    product: Installation
    # As they were just after migrating, since signing in changes some.
    rows: dict


def installation(release, folder, **env):
    product = Installation(folder, env=env)
    release.write_state_folder(product.state_dir)
    return product


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def opened(request, release, sandbox_folder):
    """Only web runs. The other processes would go to work on a cluster and a cloud that are long gone."""
    folder = sandbox_folder("released")
    if request.param == "sqlite":
        product = installation(release, folder)
        write_sqlite(product.state_dir / "gpuplane.sqlite3", release.text("data/sqlite.sql"))
    else:
        url = request.getfixturevalue("postgresql").create_database(folder.name)
        product = installation(release, folder, DATABASE_URL=url)
        with psycopg.connect(url) as database:
            database.execute(release.text("data/postgresql.sql"))
    product.manage("migrate")
    rows = probes.ask("rows", env=product.env)
    for name in ("redis", "web"):
        request.addfinalizer(product.processes[name].stop)
        product.processes[name].start()
    return Opened(product, rows)


@pytest.fixture
def answers(release):
    return release.json("data/answers.json")


@pytest.fixture
def hoster_api(release, opened):
    return opened.product.client(release.secrets["tokens"]["hoster"])


def test_every_column_of_every_row_is_as_it_was_and_every_secret_opens(release, opened):
    assert lost(release.json("data/rows.json")["tables"], opened.rows["tables"]) == []


def test_the_json_stored_in_rows_is_still_understood(release, opened):
    assert lost(release.json("data/rows.json")["documents"], opened.rows["documents"]) == []


def test_the_api_lists_every_object_as_it_did(hoster_api, answers):
    lists = {
        route: {
            row.get("id") if row.get("id") in old else row.get("name"): row for row in hoster_api.list(route)
        }
        for route, old in answers["lists"].items()
    }

    assert lost(answers["lists"], lists) == []


def test_usage_adds_up_as_it_did(hoster_api, answers):
    summary = hoster_api.get("usage/summary", **answers["summary"]["query"])

    assert lost(answers["summary"]["answer"], summary) == []


def test_the_csv_keeps_its_columns_in_their_places(hoster_api, answers):
    then = list(csv.reader(answers["csv"]))

    today = [
        row[: len(then[0])] for row in csv.reader(hoster_api.http.get("usage/export/").text.splitlines())
    ]

    assert [row for row in then if row not in today] == []


def test_every_token_signs_in_with_the_rights_it_had(release, opened, answers):
    clients = {name: opened.product.client(secret) for name, secret in release.secrets["tokens"].items()}

    def order_by(name):
        body = {"name": "new", "cluster": "sandbox", "gpu_class": "h100", "count": 1}
        return clients[name].http.post("gpu-devices/?dry_run=true", json=body).status_code

    assert lost(answers["me"], {name: client.get("me") for name, client in clients.items()}) == []
    assert (order_by("acme"), order_by("acme, read-only")) == (200, 403)
    assert {device["tenant"] for device in clients["globex"].list("gpu-devices")} == {"globex"}


def test_a_create_that_is_sent_again_gets_its_old_answer(hoster_api):
    body = {"tenant": "lab", "gpu_class": "l4", "limit": 2}

    response = hoster_api.http.post("quotas/", json=body, headers={"Idempotency-Key": "once"})

    assert (response.status_code, response.headers.get("Idempotent-Replayed")) == (201, "true")


def test_the_administrator_logs_in_and_opens_every_page_and_filter(release, opened, answers):
    with visiting.browser(opened.product, "admin", release.secrets["password"]) as admin:
        assert [path for path in answers["pages"] if admin.get(path).status_code != 200] == []


def test_staff_still_see_every_tenant_and_a_member_only_their_own(release, opened):
    def holds_seen_by(username):
        with visiting.browser(opened.product, username, release.secrets["password"]) as user:
            page = user.get("/admin/gpus/gpudevice/").raise_for_status().text
        return "acme" in page, "globex" in page

    assert holds_seen_by("operator") == (True, True)
    assert holds_seen_by("member") == (True, False)


def test_a_limited_user_may_do_what_their_group_and_permissions_allowed_and_no_more(release, opened):
    """They were a viewer who was also allowed to order, which is none of the roles."""
    expected = {
        "gpus/gpudevice/add": 200,
        "tenants/token": 200,
        "tenants/token/add": 403,
        "tenants/member": 403,
    }

    with visiting.browser(opened.product, "member", release.secrets["password"]) as user:
        assert {path: user.get(f"/admin/{path}/").status_code for path in expected} == expected


def test_every_metric_keeps_its_type_and_labels(opened, answers):
    assert lost(answers["metrics"], visiting.metrics(opened.product)) == []


def test_the_counter_of_gpu_time_goes_on_from_where_it_was(opened, answers):
    assert lost(answers["gpu seconds"], visiting.gpu_seconds(opened.product)) == []


def test_the_export_applies_and_changes_nothing(release, opened):
    exported = release.text("data/export.yaml")
    entries = sum(map(len, yaml.safe_load(exported).values()))

    said = opened.product.manage("apply", "--dry-run", "-f", "-", stdin=exported)

    assert said == f"Nothing to change. Entries checked: {entries}.\n"


def test_the_backup_restores_whole(release, sandbox_folder):
    product = installation(release, sandbox_folder("restored"))
    write_sqlite(backup := product.folder / "gpuplane.backup", release.text("data/sqlite.sql"))

    product.manage("restore", backup)
    product.manage("init")

    assert lost(release.json("data/rows.json"), probes.ask("rows", env=product.env)) == []
