import socket

import pytest

from controlplane.processes.ports import LOOPBACK, free_port, is_listening
from controlplane.sandbox.relay import Relay
from tests.live import wait_for


@pytest.fixture
def server():
    with socket.create_server((LOOPBACK, 0)) as listening:
        listening.settimeout(60)
        yield listening


@pytest.fixture
def relay(server):
    with Relay(free_port(), server.getsockname()[1]) as running:
        yield running


@pytest.fixture
def ends(relay, server):
    with socket.create_connection((LOOPBACK, relay.port), timeout=60) as client, server.accept()[0] as served:
        served.settimeout(60)
        yield client, served


def has_nothing(end):
    end.setblocking(False)
    try:
        end.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return True
    finally:
        end.settimeout(60)
    return False


def test_a_relay_that_refuses_breaks_its_connections_and_takes_none_until_it_is_mended(relay, ends):
    relay.refuse()

    assert ([end.recv(9) for end in ends], relay.hits, is_listening(relay.port)) == ([b"", b""], 1, False)
    relay.mend()
    assert is_listening(relay.port)


@pytest.mark.parametrize(("deliver", "arriving"), [(True, b"request"), (False, b"")])
def test_what_a_black_hole_held_back_arrives_late_or_never(relay, ends, deliver, arriving):
    client, served = ends
    relay.black_hole()

    client.sendall(b"request")

    wait_for(lambda: relay.hits)
    assert has_nothing(served)
    relay.mend(deliver=deliver)
    assert served.recv(9) == arriving


def test_a_request_can_arrive_while_its_answer_is_held_back(relay, ends):
    client, served = ends
    relay.black_hole(answers_only=True)

    client.sendall(b"request")
    served.sendall(served.recv(9).upper())

    wait_for(lambda: relay.hits)
    assert has_nothing(client)
    relay.mend()
    assert client.recv(9) == b"REQUEST"
