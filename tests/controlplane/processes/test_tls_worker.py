import socket
import ssl
from contextlib import ExitStack
from http.client import HTTPSConnection
from urllib.parse import urlsplit

# Several times as many as the server has threads.
SPARE_CONNECTIONS = 50


def test_admission_answers_while_spare_connections_send_nothing(site):
    hook = site.kube.get("MutatingWebhookConfiguration", "gpuplane")["webhooks"][0]
    url = urlsplit(hook["clientConfig"]["url"])
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    with ExitStack() as cleanup:
        spares = [
            HTTPSConnection(url.hostname, url.port, timeout=30, context=tls) for _ in range(SPARE_CONNECTIONS)
        ]
        for spare in spares:
            cleanup.enter_context(socket.create_connection((url.hostname, url.port), timeout=30))
            cleanup.callback(spare.close)
            spare.connect()
        for spare in reversed(spares):
            spare.request("GET", "/")
            assert spare.getresponse().status == 404
