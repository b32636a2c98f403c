"""A small Kubernetes client that speaks plain JSON, for the stand-ins, the demo, tests and benchmarks."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
import yaml

Json = dict[str, Any]
Objects = list[Json]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
WATCH_SECONDS = 300


class KubeError(Exception):
    """The API server refused. `str()` is its message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


UNREACHABLE = (urllib3.exceptions.HTTPError, OSError)


class Kube:
    """Objects are dicts, and are addressed by kind, name and namespace."""

    def __init__(self, kubeconfig: Path, impersonate: Sequence[tuple[str, str]] = ()) -> None:
        self.kubeconfig = kubeconfig
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self._headers = [("Authorization", f"Bearer {user['token']}"), *impersonate]
        self._kinds: dict[str, tuple[str, str]] = {}
        self._pool = urllib3.connection_from_url(
            cluster["server"],
            ca_cert_data=base64.b64decode(cluster["certificate-authority-data"]).decode(),
            maxsize=32,
            retries=False,
            timeout=60,
        )

    def as_user(self, name: str, *groups: str) -> "Kube":
        return Kube(
            self.kubeconfig, [("Impersonate-User", name), *(("Impersonate-Group", g) for g in groups)]
        )

    def create(self, manifest: Json, **query: str) -> Json:
        path = self.path(manifest["kind"], namespace=manifest["metadata"].get("namespace"))
        return self.request("POST", path, manifest, **query)

    def apply(self, manifest: Json, **query: str) -> Json:
        """Create or update, by server-side apply."""
        query = {"fieldManager": "sandbox", "force": "true"} | query
        return self.request(
            "PATCH", self._own_path(manifest), manifest, "application/apply-patch+yaml", **query
        )

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        """The object, or an empty dict if there is none."""
        return self._unless_missing("GET", self.path(kind, name, namespace))

    def refresh(self, known: Json) -> Json:
        """The object as it is now, or an empty dict if it is gone."""
        return self._unless_missing("GET", self._own_path(known))

    def list(self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = "") -> Objects:
        return self.listing(kind, namespace, labelSelector=labels, fieldSelector=fields)["items"]

    def listing(self, kind: str, namespace: str | None = None, **query: str) -> Json:
        listing = self.request("GET", self.path(kind, namespace=namespace), **query)
        for item in listing["items"]:
            item |= {"kind": kind, "apiVersion": listing["apiVersion"]}
        return listing

    def patch(
        self, known: Json, patch: Json | Objects, subresource: str = "", style: str = MERGE_PATCH
    ) -> Json:
        """A merge patch, or with a list a JSON patch."""
        style = "application/json-patch+json" if isinstance(patch, list) else style
        return self.request("PATCH", f"{self._own_path(known)}/{subresource}".rstrip("/"), patch, style)

    def replace(self, known: Json, subresource: str = "") -> Json:
        return self.request("PUT", f"{self._own_path(known)}/{subresource}".rstrip("/"), known)

    def delete(self, known: Json, **options: Any) -> None:
        """Takes DeleteOptions' fields. An object that is already gone is no error."""
        self._unless_missing("DELETE", self._own_path(known), {"propagationPolicy": "Background"} | options)

    def delete_all(self, kind: str, namespace: str | None = None, **options: Any) -> None:
        self.request(
            "DELETE", self.path(kind, namespace=namespace), {"propagationPolicy": "Background"} | options
        )

    def watch(self, kind: str, version: str, namespace: str | None = None, **query: str) -> Iterator[Json]:
        """The events after `version`, until the server ends the watch."""
        query |= {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(WATCH_SECONDS)}
        response = self._pool.urlopen(
            "GET",
            f"{self.path(kind, namespace=namespace)}?{urlencode(query)}",
            headers=urllib3.HTTPHeaderDict(self._headers),
            preload_content=False,
            timeout=WATCH_SECONDS + 30,
        )
        try:
            _raise_refusal(response)
            for line in response:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    raise KubeError(event["object"]["code"], event["object"]["message"])
                yield event
        finally:
            response.close()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        media_type: str = "application/json",
        /,
        **query: str,
    ) -> Json:
        headers = [*self._headers, ("Accept" if body is None else "Content-Type", media_type)]
        response = self._pool.urlopen(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            body=None if body is None else msgspec.json.encode(body),
            headers=urllib3.HTTPHeaderDict(headers),
        )
        _raise_refusal(response)
        return msgspec.json.decode(response.data) if response.data.startswith(b"{") else {}

    def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        if kind not in self._kinds:
            self._discover()
        if kind not in self._kinds:
            raise KubeError(404, f"The API server does not serve {kind}.")
        root, plural = self._kinds[kind]
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{plural}/{name}".rstrip("/")

    def _own_path(self, known: Json) -> str:
        return self.path(known["kind"], known["metadata"]["name"], known["metadata"].get("namespace"))

    def _unless_missing(self, method: str, path: str, body: object = None) -> Json:
        try:
            return self.request(method, path, body)
        except KubeError as error:
            if error.status == 404:
                return {}
            raise

    def _discover(self) -> None:
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, None, DISCOVERY)["items"]:
                for version in group["versions"]:
                    parts = (root, group["metadata"].get("name"), version["version"])
                    for resource in version.get("resources", []):
                        place = ("/".join(filter(None, parts)), resource["resource"])
                        self._kinds.setdefault(resource["responseKind"]["kind"], place)


def _raise_refusal(response: urllib3.BaseHTTPResponse) -> None:
    if response.status >= 400:
        is_status = response.data.startswith(b"{")
        message = msgspec.json.decode(response.data)["message"] if is_status else response.data.decode()
        raise KubeError(response.status, message)
