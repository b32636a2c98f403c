"""The endpoints of the hoster's and the tenants' webhooks, on loopback."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.soak.diary import Diary, Endpoint, Post
from benchmarks.soak.terms import HOSTER, HOSTILE
from controlplane.processes.ports import LOOPBACK
from controlplane.sandbox.api import Api

# By owner, the reasons that it asks for. `group` is ada's parent, and must get nothing of hers.
REASONS = {
    HOSTER: ("AtRisk", "IncidentOpened", "BudgetExceeded", "StatementIssued"),
    "ada": (),
    "group": (),
    "di": ("Booked", "Started", "AtRisk", "Ended", "StatementIssued"),
}
REFUSED_SHARE = 0.1
# Longer than gpuplane waits.
STALL_SECONDS = 12


@contextmanager
def receiving(hoster: Api, diary: Diary, seed: int) -> Iterator[None]:
    """Some events are refused at their first try. The hostile tenant's endpoint never answers."""
    chance, tried = random.Random(f"{seed} receiver"), set[tuple[str, str]]()

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            owner, length = self.path.strip("/"), int(self.headers["content-length"])
            if owner == HOSTILE:
                time.sleep(STALL_SECONDS)
                return
            # Its sender may be killed at any moment.
            with suppress(OSError):
                if len(body := self.rfile.read(length)) < length:
                    return
                key = owner, self.headers["webhook-id"]
                is_accepted = key in tried or chance.random() > REFUSED_SHARE
                tried.add(key)
                diary.posts.append(
                    Post(owner, {k.lower(): v for k, v in self.headers.items()}, body, is_accepted)
                )
                self.send_response_only(
                    HTTPStatus.NO_CONTENT if is_accepted else HTTPStatus.INTERNAL_SERVER_ERROR
                )
                self.end_headers()

    with ExitStack() as running:
        server = running.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        running.callback(server.shutdown)
        made = []
        for owner, reasons in (REASONS | {HOSTILE: ()}).items():
            url, tenant = (
                f"http://{LOOPBACK}:{server.server_port}/{owner}",
                None if owner == HOSTER else owner,
            )
            made.append(hoster.post("webhooks", url=url, tenant=tenant, reasons=reasons))
            if owner != HOSTILE:
                diary.endpoints[owner] = Endpoint(made[-1]["secret"], time.time(), reasons)
        yield
        for webhook in made:
            hoster.delete(f"webhooks/{webhook['id']}")
