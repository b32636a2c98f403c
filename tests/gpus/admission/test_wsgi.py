import json

import pytest
from werkzeug.test import Client

from gpus.admission import wsgi
from tests.world import pod


@pytest.fixture
def post(world, monkeypatch):
    monkeypatch.setattr(wsgi, "close_old_connections", lambda: None)

    def post(body, secret=None):
        return Client(wsgi.application).post(
            f"/east/{secret or world.cluster.webhook_secret.open()}/pods", data=body
        )

    return post


def review(obj):
    return json.dumps({"request": {"uid": "7", "namespace": "acme", "object": obj}})


def test_a_review_needs_the_clusters_secret(world, post):
    body = review(pod("job", {world.gpu_class(): 1}))

    assert (post(body, secret="guess").status_code, world.on_demand()) == (404, [])
    assert post(body).json["response"]["allowed"]


@pytest.mark.parametrize("body", ["", "[]", "{}", '{"request": 1}'])
def test_what_is_not_a_review_is_a_bad_request(post, body):
    assert post(body).status_code == 400


def test_an_object_that_cannot_be_read_is_refused_with_the_cause(world, post):
    broken = pod("job", {world.gpu_class(): "many"})
    assert "not a Kubernetes quantity" in post(review(broken)).json["response"]["status"]["message"]


def test_a_crash_fails_closed_and_never_logs_the_secret(world, post, monkeypatch, caplog):
    monkeypatch.setitem(wsgi.HANDLERS, "pods", lambda review: 1 / 0)

    assert post(review({})).status_code == 500
    assert "ZeroDivisionError" in caplog.text
    assert world.cluster.webhook_secret.open() not in caplog.text
