import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from controlplane.processes.ports import free_port, is_free
from controlplane.processes.supervisor import until_signalled
from controlplane.sandbox.api import ApiError
from controlplane.sandbox.demo.run import run_demo
from controlplane.sandbox.kube import KubeError

USUAL_PORT = 8000


class Command(BaseCommand):
    help = "Run gpuplane on a real Kubernetes control plane on this machine, with an example hoster."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--state", type=Path, metavar="DIR", help="keep everything here, and resume from it next time"
        )
        parser.add_argument(
            "--port", type=int, metavar="N", help=f"default: {USUAL_PORT}, or any that is free"
        )
        parser.add_argument("--empty", action="store_true", help="load no nodes, classes or tenants")
        parser.add_argument(
            "--without", choices=["kubevirt"], help="leave out KubeVirt's CRDs and its stand-in controller"
        )

    def handle(
        self, *, state: Path | None, port: int | None, empty: bool, without: str | None, **_: Any
    ) -> None:
        if not port:
            port = USUAL_PORT if port is None and is_free(USUAL_PORT) else free_port()
        elif not (0 < port < 65536 and is_free(port)):
            raise CommandError(f"Port {port} is in use or not allowed. Choose another --port.")
        with until_signalled(), ExitStack() as cleanup:
            folder = state or Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuplane-demo-"))
            )
            try:
                run_demo(
                    folder.expanduser().absolute(), port, empty=empty, kubevirt=not without, say=self.say
                )
            except (ApiError, KubeError, TimeoutError) as error:
                logs = f"The logs are in {folder}/logs." if state else "Pass --state DIR to keep the logs."
                raise CommandError(f"The demo could not start. {error}\n{logs}") from error

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
