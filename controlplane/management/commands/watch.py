import signal
import threading
from typing import Any

from clusters.mirror.watch_process import watch_all
from controlplane.processes.heartbeat import start_heartbeat
from controlplane.processes.preflight import RoleCommand


class Command(RoleCommand):
    help = "Watch every cluster into the mirror, and ask for a pass when something changes."

    def handle(self, *args: Any, **options: Any) -> None:
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        start_heartbeat("watch")
        watch_all(stopping)
