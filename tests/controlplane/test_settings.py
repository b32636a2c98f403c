import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured

from controlplane import environment
from controlplane.processes import preflight
from controlplane.processes.ports import free_port
from controlplane.processes.roles import gpuplane_command
from controlplane.sandbox.installation import clean_environment

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
KEY = {"GPUPLANE_SECRET_KEY": "long-and-varied-enough-for-the-check-0123456789-abcdefghij"}


@pytest.fixture
def run(tmp_path):
    def run(command, **settings):
        env = clean_environment() | {"GPUPLANE_STATE_DIR": str(tmp_path / "state")} | settings
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    return run


def test_the_page_lists_every_setting_and_no_other():
    assert set(re.findall(r"^\| `([A-Z_]+)` \|", PAGE.read_text(), re.MULTILINE)) == environment.KNOWN


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GPUPLANE_URL", "gpu.example.com"),
        ("GPUPLANE_URL", "https://gpu.example.com/gpuplane"),
        ("GPUPLANE_URL", "https://gpu.example.com:port"),
        ("GPUPLANE_ADMISSION_URL", "http://gpu.example.com:8443"),
        ("GPUPLANE_BIND", "8000"),
        ("GPUPLANE_CURRENCY", "$"),
        ("GPUPLANE_LOST_GRACE_SECONDS", "5m"),
        ("GPUPLANE_ENCRYPTION_KEYS", "hunter2"),
        ("EMAIL_URL", "me:hunter2@mail.example.com"),
        ("GPUPLANE_OIDC_CLIENT_SECRET", "hunter2"),
        ("REDIS_URL", "hunter2@localhost:6379"),
        ("DATABASE_URL", "mysql://gpuplane:hunter2@localhost/gpuplane"),
        ("DATABASE_URL", "postgresql://gpuplane:hunter2@localhost"),
        ("DATABASE_URL", "postgresql://gpuplane:hunter2@localhost:port/gpuplane"),
    ],
)
def test_a_wrong_setting_is_named_and_its_password_is_not_shown(run, name, value):
    done = run(gpuplane_command("serve"), **{name: value})
    assert done.returncode == 1
    assert done.stderr.startswith("gpuplane: ")
    assert name in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("read", "value"),
    [
        (environment.mail_server, "consolemail://"),
        (environment.mail_server, "smtp://me:hunter2@mail.example.com:port"),
        (partial(environment.sender, default=""), "gpus"),
        (partial(environment.sender, default=""), "a@example.com\nBcc: b@example.com"),
        (environment.issuer, "http://id.example.com"),
        (environment.issuer, "https://me:hunter2@id.example.com"),
        (environment.issuer, "https://id.example.com/.well-known/openid-configuration"),
        (environment.staff_mapping, "ops"),
        (environment.staff_mapping, "ops=acme:owner"),
        (environment.member_mapping, "admins=acme"),
        (environment.member_mapping, "admins=acme:admin"),
    ],
)
def test_a_wrong_setting_for_mail_or_sign_on_is_refused(read, value, monkeypatch):
    monkeypatch.setenv("GPUPLANE_URL", value)
    with pytest.raises(ImproperlyConfigured, match="GPUPLANE_URL") as refused:
        read("GPUPLANE_URL")
    assert "hunter2" not in str(refused.value)


def test_mail_and_mappings_are_read_as_people_write_them(monkeypatch):
    monkeypatch.setenv("EMAIL_URL", "smtp+tls://me%40example.com:p%2Fw@mail.example.com")
    monkeypatch.setenv("GPUPLANE_OIDC_MEMBERS", "/Acme Admins = acme:owner, urn:x=y=globex:viewer,")

    mail = environment.mail_server("EMAIL_URL")

    wanted = {"HOST_USER": "me@example.com", "HOST_PASSWORD": "p/w", "PORT": 587, "USE_TLS": True}
    assert {name: mail[f"EMAIL_{name}"] for name in wanted} == wanted
    assert environment.member_mapping("GPUPLANE_OIDC_MEMBERS") == [
        *(("/Acme Admins", "acme", "owner"), ("urn:x=y", "globex", "viewer")),
    ]


def test_there_is_no_default_key_and_a_process_names_what_it_lacks(run):
    done = run(gpuplane_command("web"), GPUPLANE_LOST_GRACE_SECOND="1")
    assert done.returncode == 1
    assert "Not set: GPUPLANE_SECRET_KEY, GPUPLANE_ENCRYPTION_KEYS, REDIS_URL." in done.stderr
    assert (
        "GPUPLANE_LOST_GRACE_SECOND is not a setting. Did you mean GPUPLANE_LOST_GRACE_SECONDS?"
        in done.stderr
    )


def test_a_database_that_does_not_answer_is_named(run):
    done = run(
        gpuplane_command("init"), DATABASE_URL=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/gpuplane"
    )
    assert done.returncode == 1
    assert "Check DATABASE_URL" in done.stderr
    assert "hunter2" not in done.stderr
    assert "Traceback" not in done.stderr


def test_a_redis_that_does_not_answer_is_named(settings):
    settings.REDIS_URL = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    problem = preflight.redis_problem()
    assert "REDIS_URL" in problem
    assert "hunter2" not in problem


def test_a_state_folder_that_is_a_file_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(environment, "STATE_DIR", tmp_path / "file")
    monkeypatch.delenv("REDIS_URL", raising=False)
    with pytest.raises(ImproperlyConfigured, match="GPUPLANE_STATE_DIR"):
        environment.secret("REDIS_URL")


def test_the_deployment_checks_pass_behind_tls_and_warn_without_it(run):
    check = gpuplane_command("check", "--deploy", "--fail-level=WARNING")
    secure = run(check, GPUPLANE_URL="https://gpu.example.com", **KEY)
    assert secure.returncode == 0, secure.stderr
    assert (
        "security.W008"
        in run([*check, "--tag=security"], GPUPLANE_URL="http://gpu.example.com", **KEY).stderr
    )


def test_behind_tls_pages_need_it_and_probes_do_not(run):
    script = """
import json
from controlplane.wsgi import application
from django.test import Client
get = Client(headers={"Host": "gpu.example.com"}).get
proxied = get("/", headers={"X-Forwarded-Proto": "https"})
print(json.dumps([get("/").url, proxied.url, "Strict-Transport-Security" in proxied, get("/healthz").status_code]))
"""
    done = run([sys.executable, "-c", script], GPUPLANE_URL="https://gpu.example.com", **KEY)
    assert json.loads(done.stdout or "null") == ["https://gpu.example.com/", "/admin/", True, 200], (
        done.stderr
    )
