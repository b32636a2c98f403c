"""Tenants' public keys, taken as people paste them. No refusal repeats what was pasted."""

import base64
import hashlib
import re
from contextlib import suppress

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from django.db import transaction

from core.errors import Conflict, Invalid
from tenants import family, records
from tenants.models import Tenant
from workers.models import SSHKey

LONGEST, LONGEST_COMMENT, MOST_PER_TENANT, LEAST_RSA_BITS = 8192, 100, 200, 2048
_TYPE = re.compile(r"ssh-(ed25519|rsa)|ecdsa-sha2-nistp\d+|sk-(ssh-ed25519|ecdsa-sha2-nistp256)@openssh\.com")
# The second and third are PuTTY's file, and the body of OpenSSH's without its first line.
_PRIVATE = re.compile(r"PRIVATE\s+KEY\s*-|PuTTY-User-Key-File|b3BlbnNzaC1rZXktdjE")


def looks_private(text: str) -> bool:
    return bool(_PRIVATE.search(text))


@transaction.atomic
def create(tenant: Tenant, name: str, public_key: str, *, actor: str) -> SSHKey:
    line = parsed(public_key)
    family.lock(tenant.pk)
    if tenant.ssh_keys.count() >= MOST_PER_TENANT:
        raise Conflict("too_many", f"A tenant can have {MOST_PER_TENANT} SSH keys. Delete one first.")
    key = SSHKey(tenant=tenant, name=name, public_key=line, fingerprint=fingerprint(line))
    return records.create(key, actor=actor, message=f"Added, with the fingerprint {key.fingerprint}.")


def parsed(pasted: str) -> str:
    """One line of authorized_keys: the type, the key and its comment."""
    if looks_private(pasted):
        raise _refusal(
            "This is a private key, and it wasn't stored. Keep it to yourself, and give the public one: "
            "the file that ends in .pub.",
            "private_key",
        )
    if len(pasted) > LONGEST:
        raise _refusal(f"A public key has at most {LONGEST} characters.")
    if "BEGIN" in pasted and "PUBLIC KEY" in pasted:
        raise _refusal("This key isn't in OpenSSH's form. Convert it with: ssh-keygen -i -f FILE")
    lines = (line for line in pasted.removeprefix("\ufeff").splitlines() if not line.lstrip().startswith("#"))
    kind, *words = " ".join(lines).split() or [""]
    if not _TYPE.fullmatch(kind):
        raise _refusal("Give a public key that starts with ssh-ed25519, ssh-rsa, ecdsa-sha2 or sk-.")
    if any(_TYPE.fullmatch(word) for word in words):
        raise _refusal("This is more than one key. Add each under a name of its own.")
    # Mail and terminals break a long key into lines.
    for length in range(1, len(words) + 1):
        if _is_key(kind, body := "".join(words[:length])):
            comment = "".join(filter(str.isprintable, " ".join(words[length:])))[:LONGEST_COMMENT]
            return f"{kind} {body} {comment}".strip()
    raise _refusal("This key is cut short or damaged. Copy the whole line again.")


def fingerprint(line: str) -> str:
    """As `ssh-keygen -l` prints it."""
    digest = hashlib.sha256(base64.b64decode(line.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def _is_key(kind: str, body: str) -> bool:
    with suppress(ValueError, UnsupportedAlgorithm):
        # The loader skips what isn't base64, which sshd would not.
        base64.b64decode(body, validate=True)
        key = load_ssh_public_key(f"{kind} {body}".encode())
        if isinstance(key, RSAPublicKey) and key.key_size < LEAST_RSA_BITS:
            raise _refusal(f"An RSA key needs {LEAST_RSA_BITS} bits or more. Make one: ssh-keygen -t ed25519")
        return True
    return False


def _refusal(message: str, code: str = "invalid") -> Invalid:
    return Invalid("public_key", message, code)
