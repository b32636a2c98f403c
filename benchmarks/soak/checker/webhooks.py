"""What the endpoints were sent, against their secrets and the events."""

import base64
import hmac
import json
from collections.abc import Iterator

from benchmarks.soak.checker.history import History
from benchmarks.soak.checker.queries import Row
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.diary import Diary, Post
from benchmarks.soak.terms import HOSTER


class AreSignedAndPrivate:
    def __init__(self) -> None:
        self._read = 0

    def __call__(self, history: History) -> Iterator[Violation]:
        for post in history.diary.posts[self._read :]:
            self._read += 1
            if not _is_signed(post, history.diary.endpoints[post.owner].secret):
                yield Violation("Webhooks", f"A request to {post.owner} isn't signed with its secret.")
            event = json.loads(post.body)["data"]
            if post.owner != HOSTER and (event["tenant"] != post.owner or "detail" in event):
                yield Violation(
                    "Webhooks", f"{post.owner} was sent what only {event['tenant']} or the hoster may read."
                )


def undelivered(events: list[Row], diary: Diary) -> Iterator[Violation]:
    accepted = {(post.owner, post.headers["webhook-id"]) for post in diary.posts.copy() if post.is_accepted}
    for owner, endpoint in diary.endpoints.items():
        own = (
            each for each in events if owner in (HOSTER, each["tenant"]) and each["at"] > endpoint.created_at
        )
        asked_for = (each for each in own if not endpoint.reasons or each["reason"] in endpoint.reasons)
        if missing := [each for each in asked_for if (owner, each["id"]) not in accepted]:
            yield Violation("Webhooks", f"{len(missing)} events never reached {owner}, such as {missing[0]}.")


def _is_signed(post: Post, secret: str) -> bool:
    """As Standard Webhooks says, without the library that gpuplane signs with."""
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(post.headers).encode() + post.body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}" in post.headers["webhook-signature"].split()
