"""Webhooks from gpuplane's real processes."""

import pytest

from tests.live import wait_for
from tests.tenants.webhooks.receiver import HANG


@pytest.fixture
def subscribe(site):
    made = []

    def add(receiver):
        made.append(site.api.post("webhooks", url=receiver.url))
        return made[-1]

    yield add
    for webhook in made:
        site.api.delete(f"webhooks/{webhook['id']}")


def test_every_event_arrives_through_500s_a_hanging_neighbour_and_a_killed_worker(site, subscribe, receivers):
    flaky, stuck = receivers(500, 500), receivers(usual=HANG)
    subscribe(stuck)
    webhook = subscribe(flaky)
    worker, customer, gpu_class = site.processes["worker"], site.tenant(), site.gpu_class()

    def has_all():
        written = {event["id"] for event in site.api.list("events", tenant=customer.name)}
        arrived = {event["id"] for event in flaky.accepted(webhook["secret"])}
        return written <= arrived and not site.api.list(
            f"webhooks/{webhook['id']}/deliveries", phase="Pending"
        )

    wait_for(has_all)
    assert stuck.requests
    worker.kill()
    site.node(gpu_class, 1)
    site.api.post(
        "gpu-devices", tenant=customer.name, name="a", gpu_class=gpu_class["name"], count=1, cluster="sandbox"
    )
    wait_for(lambda: customer.api.list("events", reason="Placed"))
    assert "Placed" not in flaky.types

    worker.start()

    wait_for(has_all)
    assert "Placed" in flaky.types
