"""Each of gpuplane's clients against a real Redis that speaks only TLS."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote

import kombu.pools
import pytest
from celery import Celery
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.core.exceptions import ImproperlyConfigured

from controlplane import celery, environment
from controlplane.processes import preflight, programs
from controlplane.processes.ports import LOOPBACK, free_port, is_listening
from controlplane.processes.process import Process
from core import nudges, redis_clients

PASSWORD = "hunter2"


def write_certificate(path):
    """It is for `localhost` alone, and is its own authority."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={path.stem}")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.with_suffix(".key").write_bytes(secret)
    return path


@pytest.fixture(scope="module")
def server(sandbox_folder):
    folder, port = sandbox_folder("redis"), free_port()
    ca, other_ca = (write_certificate(folder / f"{name}.crt") for name in ("redis", "other"))
    options = {
        "bind": LOOPBACK,
        "port": 0,
        "tls-port": port,
        "requirepass": PASSWORD,
        "save": "",
        "dir": folder,
    }
    options |= {"tls-cert-file": ca, "tls-key-file": ca.with_suffix(".key"), "tls-auth-clients": "no"}
    process = Process(
        "redis",
        [
            programs.find("redis-server"),
            *(word for name, value in options.items() for word in (f"--{name}", str(value))),
        ],
        log=folder / "logs" / "redis.log",
        is_ready=lambda: is_listening(port),
    )

    def url(host, query):
        query = query.format(ca=ca, other_ca=other_ca, ca_text=quote(ca.read_text(), safe=""))
        return f"rediss://:{PASSWORD}@{host}:{port}/0?{query}".rstrip("?")

    process.start()
    with redis_clients.client(url("localhost", "ssl_ca_certs={ca}"), timeout=30) as client:
        yield SimpleNamespace(url=url, client=client)
    process.stop()


@pytest.fixture
def reached_by(server, settings, acme, monkeypatch, django_capture_on_commit_callbacks):
    """Which of the clients got through to Redis with that URL."""

    def reached_by(host, query):
        settings.REDIS_URL = server.url(host, query)
        server.client.flushall()
        # The process's own application has read its address already, and kombu's pools ignore TLS options.
        kombu.pools.reset()
        with Celery(set_as_current=False) as app, django_capture_on_commit_callbacks(execute=True):
            app.conf.update(celery.configuration())
            monkeypatch.setattr(nudges, "current_app", app)
            nudges.send("gpuplane.prune")
        assert acme.get("me").status_code == 200
        seen = {
            "celery": server.client.llen("default"),
            "rate limit": server.client.keys("gpuplane:requests:*"),
            "preflight": not preflight.redis_problem(),
        }
        return {name for name, has_reached in seen.items() if has_reached}

    return reached_by


@pytest.mark.parametrize(
    ("host", "query"),
    [
        ("localhost", "ssl_ca_certs={ca}"),
        ("localhost", "ssl_ca_data={ca_text}"),
        ("localhost", "ssl_ca_certs={ca}&ssl_cert_reqs=required"),
        ("localhost", "ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED"),
        (LOOPBACK, "ssl_ca_certs={ca}&ssl_check_hostname=false"),
        (LOOPBACK, "ssl_ca_certs={ca}&ssl_check_hostname=0"),
        (LOOPBACK, "ssl_cert_reqs=none"),
        (LOOPBACK, "ssl_cert_reqs=CERT_NONE"),
    ],
)
def test_every_client_takes_a_good_certificate_or_one_that_it_is_told_not_to_check(reached_by, host, query):
    assert reached_by(host, query) == {"celery", "rate limit", "preflight"}


@pytest.mark.parametrize(
    ("host", "query", "cause", "advice"),
    [
        ("localhost", "", "self-signed certificate", "ssl_ca_certs=PATH"),
        ("localhost", "ssl_ca_certs={other_ca}", "self-signed certificate", "ssl_ca_certs=PATH"),
        ("localhost", "ssl_cert_reqs=CERT_OPTIONAL", "self-signed certificate", "ssl_ca_certs=PATH"),
        (LOOPBACK, "ssl_ca_certs={ca}", f"not valid for '{LOOPBACK}'", "Use the host name"),
        ("localhost", "ssl_ca_certs={ca}.gone", "No such file", "ssl_ca_certs, can't be read"),
    ],
)
def test_no_client_takes_a_bad_certificate_and_the_cause_is_named(
    reached_by, caplog, host, query, cause, advice
):
    assert reached_by(host, query) == set()

    problem = preflight.redis_problem()
    assert (cause in problem, advice in problem, cause in caplog.text) == (True, True, True)
    assert PASSWORD not in problem + caplog.text


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (f"rediss://:{PASSWORD}@localhost?ssl_cert_reqs=off", "ssl_cert_reqs must be required"),
        (f"rediss://:{PASSWORD}@localhost?ssl_ca_cert=ca.crt", "ssl_ca_cert is no TLS option.*ssl_ca_certs"),
        (f"redis://:{PASSWORD}@localhost?ssl_ca_certs=ca.crt", "must start with rediss://"),
    ],
)
def test_tls_options_that_cannot_be_followed_are_refused(monkeypatch, url, words):
    monkeypatch.setenv("REDIS_URL", url)

    with pytest.raises(ImproperlyConfigured, match=f"REDIS_URL.*{words}") as refused:
        environment.redis_url("REDIS_URL")

    assert PASSWORD not in str(refused.value)
