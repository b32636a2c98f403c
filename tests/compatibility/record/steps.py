"""The steps of a recording. Each returns the content of some files, by name."""

import os
import secrets
from contextlib import ExitStack
from datetime import UTC, datetime

import django
from django.conf import settings

from controlplane.processes.process import stop_all
from controlplane.sandbox.cloud import cloud_stand_in
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import Installation
from tests.compatibility import probes
from tests.compatibility.record import answers, databases, enrolled, hoster, machines, offered

SETTINGS = {"GPUPLANE_LOST_GRACE_SECONDS": "2", "GPUPLANE_FULL_PASS_SECONDS": "5"}


def record_code(work):
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    django.setup()
    env = {"HOME": str(work / "home")}
    surface = probes.ask("surface", env=env)
    return {
        "surface/openapi.json": surface.pop("openapi"),
        "surface/code.json": surface,
        "surface/settings.json": probes.ask("settings", offered.variables(), env=env),
        "surface/python.json": probes.ask(
            "names", {"offered": offered.names(), "form": "import a.b"}, env=env
        ),
    }


def record_installation(work):
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(ControlPlane(work))
        product = cleanup.enter_context(Installation(work, cluster, env=SETTINGS))
        cloud_process, cloud = cloud_stand_in(cluster, work)
        cleanup.callback(cloud_process.stop)
        cloud_process.start()
        # Cleared, so that no DATABASE_URL of a real installation is left.
        os.environ.clear()
        os.environ.update(product.env, DJANGO_SETTINGS_MODULE="controlplane.settings")
        django.setup()
        assert settings.DATABASES["default"]["NAME"].startswith(str(work))

        files = enrolled.record(product, work)
        password = f"throwaway-{secrets.token_hex(8)}"
        tokens = hoster.fill(product, cloud, password)
        machines.fill(product, cloud)
        hoster.finish(product)

        stop_all(product.roles)
        files |= {
            "recorded-at.txt": f"{datetime.now(UTC).isoformat()}\n",
            "throwaway-secrets.json": {
                "note": "Made for this fixture. They open nothing else.",
                "files": {
                    path.name: path.read_text() for path in sorted(product.state_dir.glob("secrets/*"))
                },
                "tokens": tokens,
                "password": password,
            },
            "data/sqlite.sql": databases.sqlite_backup(product, work / "all.backup"),
            "data/postgresql.sql": databases.postgresql_copy(product, work),
            "data/rows.json": probes.ask("rows", env=product.env),
            "data/export.yaml": product.manage("export"),
        }
        product.processes["web"].start()
        return files | {"data/answers.json": answers.record(product, tokens, password)}
