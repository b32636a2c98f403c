import socket
import threading
import time
from contextlib import contextmanager, suppress
from smtplib import SMTP

import httpx
import psycopg
import pytest
import redis
import urllib3

from core import watchdog

CALLS = {
    "postgresql": lambda port: psycopg.connect(host="127.0.0.1", port=port, connect_timeout=60),
    "redis": lambda port: redis.Redis("127.0.0.1", port, socket_timeout=60, retry=None).ping(),
    "cluster": lambda port: urllib3.request("GET", f"http://127.0.0.1:{port}", timeout=60, retries=False),
    "cloud": lambda port: httpx.get(f"http://127.0.0.1:{port}", timeout=60, trust_env=False),
    "mail": lambda port: SMTP("127.0.0.1", port, timeout=60),
}


def progress(what):
    return next((each.progressed_at for each in watchdog.look() if each.what == what), None)


@contextmanager
def waiting_for_a_silent_server(call):
    @watchdog.watching("the call")
    def work(port):
        with suppress(Exception):
            call(port)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        thread = threading.Thread(target=work, args=[server.getsockname()[1]])
        thread.start()
        with server.accept()[0]:
            yield
    thread.join()


def test_only_feeding_is_progress_in_our_own_code():
    with watchdog.watching("work"):
        before = time.monotonic()
        assert progress("work") <= before
        watchdog.feed()
        assert progress("work") > before
    assert progress("work") is None


def test_inner_work_takes_the_place_of_outer_and_its_end_is_progress():
    with watchdog.watching("outer"):
        with watchdog.watching("inner"):
            assert progress("outer") is None
            before = time.monotonic()
        assert progress("outer") > before


@pytest.mark.parametrize("system", CALLS)
def test_waiting_for_another_system_is_progress(system):
    with waiting_for_a_silent_server(CALLS[system]):
        before = time.monotonic()
        assert progress("the call") > before


def test_any_other_wait_is_none():
    def read(port):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.recv(1)

    with waiting_for_a_silent_server(read):
        before = time.monotonic()
        assert progress("the call") < before
