import textwrap

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.api import changing_nothing, detail, refusal
from tests.factories import public_key

PRIVATE = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
KEY = public_key(PRIVATE)
KIND, BODY = KEY.split()
# As ssh-keygen prints it.
FINGERPRINT = "SHA256:lbmsoA0yIEcEiVDRnMWuzm+nV+3ZEEpVIURqFoeSspg"


def private_text(form):
    return PRIVATE.private_bytes(Encoding.PEM, form, NoEncryption()).decode()


@pytest.mark.parametrize(
    ("pasted", "stored"),
    [
        (KEY, KEY),
        (f"{KEY} dana@laptop\r\n", f"{KEY} dana@laptop"),
        (f"\ufeff  {KIND}\t {BODY}   my  private key \n\n", f"{KEY} my private key"),
        (f"# from my laptop\n{KIND}\u00a0{BODY}", KEY),
        ("\r\n".join(textwrap.wrap(f"{KEY} dana", 30)), f"{KEY} dana"),
        (f"{KEY} a\x1b[31m\u202eb", f"{KEY} a[31mb"),
    ],
    ids=["plain", "crlf", "spaces", "comment line", "wrapped", "control characters"],
)
def test_a_key_is_taken_as_people_paste_it(pasted, stored, acme):
    made = acme.create("ssh-keys", name="laptop", public_key=pasted)

    assert (made["public_key"], made["fingerprint"]) == (stored, FINGERPRINT)


def test_rsa_and_ecdsa_keys_are_taken(acme):
    keys = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
    for number, key in enumerate(map(public_key, keys)):
        assert acme.create("ssh-keys", name=f"key-{number}", public_key=key)["public_key"] == key


@pytest.mark.parametrize(
    "pasted",
    [
        private_text(PrivateFormat.OpenSSH),
        private_text(PrivateFormat.PKCS8),
        f"{KEY}\n{private_text(PrivateFormat.OpenSSH)}",
        private_text(PrivateFormat.OpenSSH).partition("\n")[2].partition("-----")[0],
        "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\nPrivate-Lines: 1\nAAAAIGhpZGRlbg==",
    ],
    ids=["openssh", "pkcs8", "after a public key", "its body alone", "putty"],
)
def test_a_private_key_is_refused_and_neither_stored_nor_repeated(pasted, acme, caplog):
    with changing_nothing():
        body = {"name": "laptop", "public_key": pasted}
        response = acme.request("POST", "ssh-keys", body, headers={"Idempotency-Key": "a"})

    assert refusal(response) == (400, "private_key", "public_key")
    assert not [line for line in pasted.splitlines() if line in response.text + caplog.text]


@pytest.mark.parametrize(
    ("pasted", "said"),
    [
        (KEY[:-9], "cut short"),
        (f"ssh-rsa {BODY}", "cut short or damaged"),
        (f"{KIND} {BODY[:9]}*{BODY[9:]}", "damaged"),
        (f"{KEY}\n{KEY}", "more than one key"),
        (f'command="reboot" {KEY}', "starts with ssh-ed25519"),
        (f"---- BEGIN SSH2 PUBLIC KEY ----\n{BODY}\n---- END SSH2 PUBLIC KEY ----", "ssh-keygen -i"),
        (public_key(rsa.generate_private_key(65537, 1024)), "2048 bits"),
        (f"{KEY} {'x' * 9000}", "at most 8192"),
    ],
    ids=["short", "other type", "stray character", "two", "options", "rfc 4716", "weak", "long"],
)
def test_what_is_no_usable_key_is_refused_with_its_cause(pasted, said, acme):
    assert said in detail(acme.post("ssh-keys", name="laptop", public_key=pasted))
