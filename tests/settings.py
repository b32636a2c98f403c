"""Settings for tests that run gpuplane inside the test process."""

from cryptography.fernet import Fernet

from controlplane.settings import *  # noqa: F403

SECRET_KEY = "only-for-tests"
GPUPLANE_ENCRYPTION_KEYS = [Fernet.generate_key().decode()]
GPUPLANE_METRICS_TOKEN = "metrics-token"
REDIS_URL = ""
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
