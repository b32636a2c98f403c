"""The web process: one gunicorn for the admin, the API and the metrics, and one for admission.

They have separate workers so that a slow report never keeps the API server waiting.
"""

import logging
import multiprocessing
import os
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any

from django.conf import settings
from django.db import connections
from django.urls import get_resolver
from django.utils.module_loading import import_string
from django_prometheus.middleware import Metrics
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from controlplane.processes.certificate import Certificate
from controlplane.processes.heartbeat import Heartbeat
from controlplane.processes.ports import is_free
from controlplane.processes.process import StartError, Tether
from controlplane.processes.supervisor import until_signalled


class BeatingArbiter(Arbiter):
    def __init__(self, app: "Server") -> None:
        super().__init__(app)
        self.heartbeat = Heartbeat(f"{app.name}-server")

    def murder_workers(self) -> None:
        """The main loop calls this at least once a second. It replaces a worker whose own main loop has stopped."""
        super().murder_workers()
        self.heartbeat.beat()


class Server(BaseApplication):
    def __init__(
        self, name: str, application: Callable[..., Any], max_body_bytes: int, **options: Any
    ) -> None:
        self.name = name
        self.application = application
        self.max_body_bytes = max_body_bytes
        self.client_seconds = settings.GPUPLANE_CLIENT_SECONDS
        self.options = {
            "proc_name": f"gpuplane-{name}",
            "worker_class": "controlplane.processes.deadline_worker.DeadlineWorker",
            "workers": settings.GPUPLANE_WEB_WORKERS,
            "threads": 8,
            # Each may have a temporary file too, and a process may often open only 1,024 files.
            "worker_connections": 400,
            "preload_app": True,
            # Longer than the 90 s for which the API server and most proxies reuse a connection.
            "keepalive": 100,
            "graceful_timeout": 15,
            "loglevel": "warning",
            "control_socket_disable": True,
            "post_fork": lambda _arbiter, _worker: open_own_metrics(),
            "when_ready": lambda _arbiter: log_in_our_format(),
        } | options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Callable[..., Any]:
        return self.application

    def run(self) -> None:
        BeatingArbiter(self).run()


def log_in_our_format() -> None:
    errors = logging.getLogger("gunicorn.error")
    errors.handlers.clear()
    errors.propagate = True


def open_own_metrics() -> None:
    """A worker's first count moves every metric to files of its own.

    If that fails, as on a full disk, so does every later count. Done here, it ends the server instead.
    """
    Metrics.get_instance().requests_total.inc(0)


def hide_request_path(record: logging.LogRecord) -> bool:
    """Admission's URL holds a secret, and gunicorn names the URL of a request that failed."""
    if str(record.msg).startswith("Error handling request"):
        record.msg, record.args = "Error handling an admission request", ()
    return True


def api_server() -> Server:
    return Server(
        "web",
        import_string("controlplane.wsgi.application"),
        settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
        bind=bind_text(settings.GPUPLANE_BIND),
    )


def admission_server() -> Server:
    certificate = Certificate(import_string("clusters.enrolment.certificates.serving_context"))
    return Server(
        "admission",
        import_string("gpus.admission.wsgi.application"),
        import_string("gpus.admission.wsgi.MAX_BYTES"),
        bind=bind_text(settings.GPUPLANE_ADMISSION_BIND),
        worker_class="controlplane.processes.tls_worker.TlsWorker",
        # Naming a file turns TLS on. It is never read: the certificate comes from the database.
        certfile=os.devnull,
        ssl_context=lambda _config, _default: certificate.context(),
        post_worker_init=lambda _worker: certificate.preload(),
        on_starting=lambda _arbiter: logging.getLogger("gunicorn.error").addFilter(hide_request_path),
    )


def bind_text(address: tuple[str, int]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def require_free_addresses() -> None:
    for name in ("GPUPLANE_BIND", "GPUPLANE_ADMISSION_BIND"):
        host, port = getattr(settings, name)
        if not is_free(port, host):
            raise StartError(
                f"Cannot listen on {bind_text((host, port))}: it is in use or not this machine's. "
                f"Set {name} to another address."
            )


def run_servers() -> None:
    """Run both until a signal. If one ends, so does the other, and whoever supervises us starts afresh."""
    require_free_addresses()
    servers = [api_server(), admission_server()]
    # Import every view before forking, so that workers share the memory and answer at once.
    get_resolver().check()
    connections.close_all()
    forking = multiprocessing.get_context("fork")
    children = [forking.Process(target=server.run, name=server.name) for server in servers]
    for child in children:
        child.start()
    with until_signalled(), ExitStack() as cleanup:
        for child in children:
            assert child.pid
            cleanup.callback(Tether(child.pid, "TERM").cut)
            cleanup.callback(child.join)
        for child in children:
            cleanup.callback(child.terminate)
        heartbeat = Heartbeat("web")
        # Workers inherit a server's sentinel, so a server that was killed is noticed by asking.
        while all(child.is_alive() for child in children):
            wait([child.sentinel for child in children], timeout=1)
            heartbeat.beat()
        ended = next(child for child in children if not child.is_alive())
        raise StartError(f"The {ended.name} server exited with code {ended.exitcode}.")
