import signal
import threading
from typing import Any

from django.core.management.base import BaseCommand

from clusters.mirror.watching import watch_all


class Command(BaseCommand):
    help = "Watch every cluster into the mirror, and ask for a pass when something changes."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        watch_all(stopping)
