"""Somebody else's mutating webhook, on loopback. It gives a GPU to each pod or VMI that has its label."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from controlplane.sandbox import manifests
from gpus.admission import enforcement
from tests.live import wait_for

LABELS = {"example.com/inject": "gpu"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request, resource = review.pop("request"), self.server.resource
        path, value = {
            "Pod": ("/spec/containers/0/resources/limits", {resource: "1"}),
            "VirtualMachineInstance": ("/spec/domain/devices/gpus", [{"name": "a", "deviceName": resource}]),
        }[request["kind"]["kind"]]
        patch = base64.b64encode(json.dumps([{"op": "add", "path": path, "value": value}]).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def injecting(control_plane, name, resource):
    """Installs it under this name, and waits until the API server calls it."""
    kube, tls = control_plane.kube, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(control_plane.certificate, control_plane.certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket, server.resource = tls.wrap_socket(server.socket, server_side=True), resource
        webhook = {
            "name": "inject.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "objectSelector": {"matchLabels": LABELS},
            "rules": [enforcement.rule(["CREATE"], "*", "pods", "virtualmachineinstances")],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(control_plane.certificate.read_bytes()).decode(),
            },
        }
        made = kube.create(
            manifests.manifest(enforcement.API, "MutatingWebhookConfiguration", name, webhooks=[webhook])
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            # gpuplane leaves this namespace alone.
            probe = manifests.pod("probe", "kube-system", labels=LABELS)
            wait_for(lambda: resource in str(kube.create(probe, dryRun="All")["spec"]), "the injector")
            yield
        finally:
            kube.delete(made)
            server.shutdown()
