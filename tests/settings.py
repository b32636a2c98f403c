"""Settings for tests that run gpuplane inside the test process."""

import tempfile

from cryptography.fernet import Fernet

from controlplane.settings import *  # noqa: F403

SECRET_KEY = "only-for-tests"
GPUPLANE_ENCRYPTION_KEYS = [Fernet.generate_key().decode()]
GPUPLANE_METRICS_TOKEN = "metrics-token"
REDIS_URL = ""
# A file, because the watcher's threads need connections of their own.
_folder = tempfile.TemporaryDirectory(prefix="gpuplane-tests-")
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "TEST": {"NAME": f"{_folder.name}/gpuplane.sqlite3"},
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF",
        },
    }
}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
