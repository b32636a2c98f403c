"""Every way to run gpuplane fits a PostgreSQL that nobody has tuned."""

import re
from pathlib import Path

import psycopg
import pytest
import yaml
from django.conf import settings

from controlplane.processes.roles import ROLES
from tests.connections import most_connections

ROOT = Path(__file__).parents[2]
CHART = yaml.safe_load((ROOT / "deploy/helm/gpuplane/values.yaml").read_text())
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
# For commands such as `cluster check`, a backup and monitoring.
SPARE = 10


def running_and_upgrading(replicas, overrides, *, rolls):
    def setting(name):
        return int(overrides.get(name, getattr(settings, name)))

    running = most_connections(
        replicas, setting("GPUPLANE_WEB_WORKERS"), setting("GPUPLANE_DATABASE_CONNECTIONS")
    )
    # A Deployment doesn't count pods that are ending, so every old pod may still run beside its successor.
    generations, starting_beats, migration = 2 if rolls else 1, replicas["beat"], 1
    return running, generations * running + starting_beats + migration


SUMS = {
    "`serve`": running_and_upgrading(dict.fromkeys(ROLES, 1), {}, rolls=False),
    "Compose": running_and_upgrading(
        {role: COMPOSE[role].get("deploy", {}).get("replicas", 1) for role in ROLES},
        COMPOSE["web"]["environment"],
        rolls=False,
    ),
    "The chart": running_and_upgrading(
        {role: CHART[role]["replicas"] for role in ROLES}, CHART["settings"], rolls=True
    ),
}


@pytest.mark.parametrize("way", SUMS)
def test_the_defaults_fit_a_default_postgresql_through_an_upgrade(postgresql, way):
    limits = "SELECT setting::int, source FROM pg_settings WHERE name = %s"
    with psycopg.connect(postgresql.url()) as server:
        (most, source), (reserved, _) = (
            server.execute(limits, [name]).fetchone()
            for name in ("max_connections", "superuser_reserved_connections")
        )

    assert (most, source) == (100, "configuration file"), "as initdb wrote it"
    assert max(SUMS[way]) + SPARE <= most - reserved


def test_the_page_gives_those_sums():
    rows = re.findall(
        r"^\| ([^|]+) \| (\d+) \| (\d+) \|$", (ROOT / "docs/operations.md").read_text(), re.MULTILINE
    )

    assert {way: (int(running), int(upgrading)) for way, running, upgrading in rows} == SUMS
