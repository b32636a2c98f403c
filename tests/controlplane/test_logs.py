import json
import logging

import pytest
from django.http import HttpResponse

from controlplane.logs import JSONFormatter, TextFormatter, request_ids


def test_a_json_line_carries_the_requests_id_and_stays_one_line(rf, caplog):
    def view(request):
        logging.getLogger("test").error("two\nlines", exc_info=ValueError("why"))
        return HttpResponse()

    caplog.handler.setFormatter(JSONFormatter())
    response = request_ids(view)(rf.get("/"))
    logging.getLogger("test").error("later")
    inside, later = map(json.loads, caplog.text.splitlines())
    assert (inside["request_id"], inside["message"]) == (response["X-Request-ID"], "two\nlines")
    assert "ValueError: why" in inside["exception"] and "request_id" not in later


def test_a_refused_request_is_logged_with_the_proxys_id(client, caplog):
    caplog.handler.setFormatter(TextFormatter())
    client.get("/metrics", headers={"X-Request-ID": "proxy-1"})
    assert caplog.text.endswith("Unauthorized: /metrics [proxy-1]\n")


@pytest.mark.parametrize("given", ["", "a b", "x" * 65])
def test_an_unusable_id_is_replaced(client, given):
    assert len(client.get("/healthz", headers={"X-Request-ID": given})["X-Request-ID"]) == 16
