import signal
import socket
import subprocess
import sys

import pytest

from controlplane.processes.ports import free_port, is_listening
from controlplane.processes.process import Process, StartError
from controlplane.processes.supervisor import Restarts, sole_use_of
from controlplane.sandbox.state import State
from tests.live import wait_for

# The listener is a grandchild of the supervisor, as gunicorn's and Celery's workers are.
SUPERVISOR = """
import sys
from controlplane.processes.process import Process
from controlplane.processes.supervisor import supervise, until_signalled

listen = f"import socket, time; s = socket.create_server(('127.0.0.1', {sys.argv[1]})); time.sleep(120)"
child = Process("child", ["/bin/sh", "-c", '"$0" -c "$1" & wait', sys.executable, listen])
with until_signalled():
    try:
        child.start()
        supervise([child])
    finally:
        child.stop()
"""


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_nothing_outlives_the_supervisor(number, code):
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", SUPERVISOR, str(port)]) as supervisor:
        try:
            wait_for(lambda: is_listening(port))
        finally:
            supervisor.send_signal(number)
        assert supervisor.wait(60) == code
    wait_for(lambda: not is_listening(port))


def test_a_process_that_keeps_exiting_is_started_again_ever_more_slowly():
    process = Process("crashing", ["/bin/sh", "-c", "exit 1"])
    restarts, starts = Restarts(process, started_at=0), []
    process.launch()
    for now in range(100):
        process.wait(60)
        restarts.check(now)
        if restarts.started_at == now:
            starts.append(now)
    process.stop()
    assert starts == [0, 1, 3, 6, 11, 20, 37, 68, 99]


def test_a_failed_start_shows_the_end_of_the_log(tmp_path):
    process = Process("db", ["/bin/sh", "-c", "echo disk full; exit 3"], log=tmp_path / "log", is_ready=bool)
    with pytest.raises(StartError, match=r"(?s)db exited with code 3.*disk full"):
        process.start()
    process.stop()


def test_two_supervisors_cannot_share_a_folder(tmp_path):
    with sole_use_of(tmp_path), pytest.raises(StartError, match="already running"), sole_use_of(tmp_path):
        pass


def test_a_sandbox_keeps_its_ports_and_names_one_that_was_taken(tmp_path):
    port = State(tmp_path).port("etcd")
    assert State(tmp_path).port("etcd") == port
    with socket.create_server(("127.0.0.1", port)), pytest.raises(StartError, match=f"etcd .* port {port}"):
        State(tmp_path).port("etcd")
