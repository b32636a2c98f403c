"""The one Kubernetes adapter: raw JSON in and out, a timeout on every call, and typed errors.

The official client supplies TLS and authentication. Its models are left out: they are eight times slower.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from clusters.kube import answers
from clusters.kube.errors import (
    Conflicting,
    Expired,
    Forbidden,
    KubeError,
    NoSuchObject,
    NotFound,
    Unreachable,
)
from clusters.kube.resources import (
    PODS,
    Resource,
    resource_of,
)
from clusters.objects import Json, text

CONNECT_SECONDS = 3
READ_SECONDS = 15
PAGE_SIZE = 500
# A watcher has one open for each kind. Any beyond this are closed after each call, with a warning.
KEPT_CONNECTIONS = 40
# A refusal quotes the object that it refuses, and is stored.
LONGEST_MESSAGE = 8192
FIELD_MANAGER = "gpuplane"

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"

_ERRORS = {403: Forbidden, 404: NotFound, 409: Conflicting, 410: Expired}


class Kube:
    def __init__(self, configuration: Configuration) -> None:
        configuration.connection_pool_maxsize = KEPT_CONNECTIONS
        self.configuration = configuration
        self._pool = RESTClientObject(configuration).pool_manager

    @property
    def authority(self) -> str:
        """The certificates that the API server's is checked against, in PEM. Empty if none were given."""
        path = self.configuration.ssl_ca_cert
        return Path(path).read_text() if path else self.configuration.ca_cert_data or ""

    def get(self, resource: Resource, name: str, namespace: str = "") -> Json:
        return self.request("GET", resource.path(name, namespace))

    def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return self.get(resource, name, namespace)
        except NoSuchObject:
            return None

    def serves(self, resource: Resource) -> bool:
        """Needs no right. A listing can't tell, as the API server forbids even a kind that it lacks."""
        try:
            served = self.request("GET", resource.root)["resources"]
        except NotFound:
            return False
        return any(each["name"] == resource.plural for each in served)

    def pages(self, resource: Resource, namespace: str = "", **query: str) -> Iterator[Json]:
        """One consistent listing, a page at a time."""
        paging: dict[str, Any] = {"limit": PAGE_SIZE}
        while True:
            yield (page := self.request("GET", resource.path("", namespace), **query, **paging))
            if not page["metadata"].get("continue"):
                return
            paging["continue"] = page["metadata"]["continue"]

    def list(self, resource: Resource, namespace: str = "", **query: str) -> list[Json]:
        return [item for page in self.pages(resource, namespace, **query) for item in page["items"] or []]

    def create(self, resource: Resource, obj: Json, **query: str) -> Json:
        return self.request("POST", resource.path("", obj["metadata"].get("namespace", "")), obj, **query)

    def put(self, obj: Json) -> Json:
        """Make the object exactly this, undoing whatever anyone else added."""
        meta = obj["metadata"]
        return self.put_over(obj, self.find(resource_of(obj), meta["name"], meta.get("namespace", "")))

    def put_over(self, obj: Json, live: Json | None) -> Json:
        """As `put`, but only over what was seen. It raises Conflicting if that has changed since."""
        resource, meta = resource_of(obj), obj["metadata"]
        if live is None:
            return self.create(resource, obj)
        version = {"resourceVersion": live["metadata"]["resourceVersion"]}
        path = resource.path(meta["name"], meta.get("namespace", ""))
        return self.request("PUT", path, obj | {"metadata": meta | version})

    def apply(self, obj: Json) -> Json:
        """Forced server-side apply: the fields given become ours, and the rest are left alone."""
        path = resource_of(obj).path(obj["metadata"]["name"], obj["metadata"].get("namespace", ""))
        return self.request(
            "PATCH",
            path,
            obj,
            content_type="application/apply-patch+yaml",
            fieldManager=FIELD_MANAGER,
            force="true",
        )

    def apply_over(self, obj: Json, live: Json | None) -> Json:
        """As `apply`, but only to the object that was seen. It raises Conflicting for one that has appeared since."""
        # No object has this version, so applying it can only create one.
        seen = {"uid": live["metadata"]["uid"]} if live else {"resourceVersion": "1"}
        return self.apply(obj | {"metadata": obj["metadata"] | seen})

    def patch(self, resource: Resource, name: str, namespace: str, patch: Any, how: str = MERGE) -> Json:
        return self.request("PATCH", resource.path(name, namespace), patch, content_type=how)

    def delete(self, resource: Resource, name: str, namespace: str = "", **preconditions: str) -> None:
        """Deleting what is already gone succeeds. `uid` and `resourceVersion` are preconditions."""
        options = {"preconditions": preconditions, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", resource.path(name, namespace), options)
        except NotFound:
            return

    def stop(self, name: str, namespace: str, uid: str, grace_seconds: int) -> None:
        """Deletes a pod with this grace, whatever its own or a disruption budget says. It shortens one that runs."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}
        try:
            self.request("DELETE", PODS.path(name, namespace), options)
        except (NotFound, Conflicting):
            return

    def evict(self, name: str, namespace: str, uid: str, grace_seconds: int | None = None) -> None:
        """Raises a KubeError with status 429 while a disruption budget forbids it."""
        grace = {} if grace_seconds is None else {"gracePeriodSeconds": grace_seconds}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}, **grace},
        }
        try:
            self.request("POST", PODS.path(name, namespace, "eviction"), eviction)
        except (NotFound, Conflicting):
            return

    def watch(self, resource: Resource, version: str, seconds: int) -> Iterator[Json]:
        """Opens the watch at once. The server ends it after `seconds`, so longer silence is a dead link."""
        query = {
            "watch": "1",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        return _events(self._send("GET", resource.path(), query, read_seconds=seconds + CONNECT_SECONDS))

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        **query: Any,
    ) -> Json:
        response = self._send(method, path, query, body, content_type)
        return answers.decode(_read(response))

    def _send(
        self,
        method: str,
        path: str,
        query: dict[str, Any],
        body: Any = None,
        content_type: str = "application/json",
        read_seconds: int | None = None,
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": FIELD_MANAGER}
        if credential := self.configuration.get_api_key_with_prefix("BearerToken", alias="authorization"):
            headers["Authorization"] = credential
        try:
            response = self._pool.request(
                method,
                self.configuration.host + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=read_seconds or READ_SECONDS),
                retries=False,
                preload_content=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(
                f"No answer from {self.configuration.host}: {error.__cause__ or error}"
            ) from None
        if response.status >= 300:
            try:
                status = answers.decode(_read(response))
            except KubeError:
                status = {}
            message = status.get("message") or f"{method} {path} answered {response.status}."
            if response.status == 429:
                # Only the causes name the disruption budget that forbids an eviction.
                causes = (status.get("details") or {}).get("causes") or []
                message = " ".join([message, *(cause.get("message", "") for cause in causes)])
            if response.status == 404 and (status.get("details") or {}).get("name"):
                raise NoSuchObject(text.cleaned(message, LONGEST_MESSAGE), 404)
            raise _error(response.status, message)
        return response


def _read(response: urllib3.BaseHTTPResponse) -> bytes:
    try:
        return response.read()
    except urllib3.exceptions.HTTPError as error:
        raise Unreachable(f"The API server's answer broke off: {error}") from None


def _events(response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
    unfinished = b""
    try:
        for chunk in response.stream(1 << 16):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for event in map(answers.decode, lines):
                if event["type"] == "ERROR":
                    raise _error(event["object"].get("code", 0), event["object"].get("message", ""))
                yield event
    except urllib3.exceptions.HTTPError as error:
        raise Unreachable(f"The watch broke off: {error}") from None
    finally:
        response.close()


def _error(status: int, message: str) -> KubeError:
    return _ERRORS.get(status, KubeError)(text.cleaned(message, LONGEST_MESSAGE), status)
