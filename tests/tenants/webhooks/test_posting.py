"""One request, to a receiver on loopback."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tenants.delivery import posting
from tenants.webhooks import guard
from tests.tenants.webhooks.receiver import ENDLESS_BODY, HANG, TRICKLE, Receiver


def send(url, networks=None):
    return asyncio.run(posting.send(posting.Post(url, {}, b"{}", networks)))


@pytest.fixture
def tls(tmp_path):
    """A server's context for hooks.test, and the file that makes a client trust it."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=a"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("hooks.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    posting._tls.cache_clear()
    yield context, path
    posting._tls.cache_clear()


def test_it_connects_to_the_judged_address_and_checks_the_certificate_by_name(
    receivers, names, tls, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls[1]))
    receiver = receivers(tls=tls[0])
    names["hooks.test"] = names["other.test"] = ["127.0.0.1"]
    host = f"hooks.test:{receiver.server_port}"

    assert send(f"https://ann:pass@{host}/a%20b?key=1").is_delivered
    assert (
        "certificate was refused: Hostname mismatch"
        in send(f"https://other.test:{receiver.server_port}").message
    )

    (request,) = receiver.requests
    assert (request.path, request.headers["host"]) == ("/a%20b?key=1", host)
    assert request.headers["authorization"] == "Basic YW5uOnBhc3M="


def test_a_host_with_one_refused_address_gets_no_request(receiver, names):
    names["hooks.test"] = ["127.0.0.1", "127.0.0.2"]
    url = f"http://hooks.test:{receiver.server_port}/"

    assert send(url, [ip_network("127.0.0.1")]).message == guard.NOT_PUBLIC
    assert receiver.requests == []


def test_an_address_that_refuses_gives_way_to_the_next(receiver, names):
    names["hooks.test"] = ["127.0.0.2", "127.0.0.1"]

    assert send(f"http://hooks.test:{receiver.server_port}/").is_delivered


def test_a_redirect_is_a_failure_and_is_not_followed(receivers):
    receiver = receivers(307)
    result = send(receiver.url)

    assert (result.is_delivered, result.message) == (False, "It answered 307. Redirects are not followed.")
    assert len(receiver.requests) == 1


def test_a_proxy_in_the_environment_is_not_used(receivers, monkeypatch):
    proxy, receiver = receivers(), receivers()
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    assert send(receiver.url).is_delivered
    assert (len(proxy.requests), len(receiver.requests)) == (0, 1)


@pytest.mark.parametrize("answer", [HANG, TRICKLE])
def test_the_deadline_is_for_the_whole_request(answer, receivers, monkeypatch):
    monkeypatch.setattr(posting, "DEADLINE_SECONDS", 0.3)

    assert send(receivers(answer).url).message == "It didn't answer within 0.3 seconds."


def test_the_body_of_an_answer_is_not_waited_for(receivers):
    assert send(receivers(ENDLESS_BODY).url).is_delivered


def test_a_receiver_that_is_down_is_a_failure_that_says_so():
    with Receiver() as receiver:
        pass

    assert send(receiver.url).message.startswith("No connection could be made")
