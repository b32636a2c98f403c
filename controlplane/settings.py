"""Every setting comes from the environment. docs/settings.md describes them."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ

from controlplane.environment import STATE_DIR, address, choice, number, secret, text, words

PACKAGE_DIR = Path(__file__).parent

GPUPLANE_STATE_DIR = STATE_DIR
GPUPLANE_BIND = address("GPUPLANE_BIND", "127.0.0.1:8000")
GPUPLANE_ADMISSION_BIND = address("GPUPLANE_ADMISSION_BIND", "127.0.0.1:8443")
GPUPLANE_WEB_WORKERS = number("GPUPLANE_WEB_WORKERS", 2, least=1)
GPUPLANE_URL = text("GPUPLANE_URL", f"http://127.0.0.1:{GPUPLANE_BIND[1]}").rstrip("/")
GPUPLANE_ADMISSION_URL = text(
    "GPUPLANE_ADMISSION_URL", f"https://127.0.0.1:{GPUPLANE_ADMISSION_BIND[1]}"
).rstrip("/")
GPUPLANE_ENCRYPTION_KEYS = words(secret("GPUPLANE_ENCRYPTION_KEYS"))
GPUPLANE_METRICS_TOKEN = secret("GPUPLANE_METRICS_TOKEN")
GPUPLANE_OWN_NAMESPACE = text("GPUPLANE_OWN_NAMESPACE", "gpuplane")
GPUPLANE_CURRENCY = text("GPUPLANE_CURRENCY", "USD").upper()
GPUPLANE_DEFAULT_QUOTA = number("GPUPLANE_DEFAULT_QUOTA", 0) if text("GPUPLANE_DEFAULT_QUOTA") else None
GPUPLANE_ATTACHMENT_GRACE_SECONDS = number("GPUPLANE_ATTACHMENT_GRACE_SECONDS", 120, least=1)
GPUPLANE_LOST_GRACE_SECONDS = number("GPUPLANE_LOST_GRACE_SECONDS", 300)
GPUPLANE_LEASE_SECONDS = number("GPUPLANE_LEASE_SECONDS", 30, least=2)
GPUPLANE_FULL_PASS_SECONDS = number("GPUPLANE_FULL_PASS_SECONDS", 30, least=1)
GPUPLANE_EVENT_RETENTION_DAYS = number("GPUPLANE_EVENT_RETENTION_DAYS", 90, least=1)
GPUPLANE_REQUESTS_PER_MINUTE = number("GPUPLANE_REQUESTS_PER_MINUTE", 6000, least=1)
GPUPLANE_LOG_FORMAT = choice("GPUPLANE_LOG_FORMAT", "text", "json")
DATA_UPLOAD_MAX_MEMORY_SIZE = number("GPUPLANE_MAX_BODY_BYTES", 1024 * 1024, least=1024)
REDIS_URL = secret("REDIS_URL")

SECRET_KEY = secret("GPUPLANE_SECRET_KEY")
ALLOWED_HOSTS = [urlsplit(GPUPLANE_URL).hostname, "localhost", *words(text("GPUPLANE_ALLOWED_HOSTS"))]
CSRF_TRUSTED_ORIGINS = [GPUPLANE_URL]

DATABASES: dict[str, dict[str, Any]] = {
    "default": environ.Env.db_url_config(secret("DATABASE_URL") or f"sqlite:///{STATE_DIR}/gpuplane.sqlite3")
}
DATABASES["default"] |= {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
if DATABASES["default"].get("ENGINE", "").endswith("sqlite3"):
    # SQLite has no row locks, so every transaction takes the write lock as it begins.
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL",
    }
else:
    # A frozen process must not keep its row locks for longer than its lease.
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 5,
        "options": f"-c idle_in_transaction_session_timeout={GPUPLANE_LEASE_SECONDS}s",
    } | DATABASES["default"].get("OPTIONS", {})
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "controlplane",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "django_filters",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "tenants",
    "clusters",
    "gpus",
    "workers",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "controlplane.urls"

# A wheel carries the templates inside this package; a checkout keeps them beside it.
TEMPLATES_DIR = PACKAGE_DIR / "templates"
if not TEMPLATES_DIR.is_dir():
    TEMPLATES_DIR = PACKAGE_DIR.parent / "templates"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [TEMPLATES_DIR],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
# Served straight from the packages, so an install needs no collectstatic.
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["tenants.api.access.BearerAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["tenants.api.access.RolePermission"],
    "DEFAULT_THROTTLE_CLASSES": ["tenants.api.access.TokenThrottle"],
    "DEFAULT_PARSER_CLASSES": ["tenants.api.parsing.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PAGINATION_CLASS": "tenants.api.paging.IdPagination",
    "DEFAULT_FILTER_BACKENDS": ["tenants.api.filtering.Filters"],
    "DEFAULT_SCHEMA_CLASS": "tenants.api.schema.Schema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "tenants.api.errors.exception_handler",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "gpuplane",
    "DESCRIPTION": "Order GPUs, hold them, and see what they cost.",
    "VERSION": "v1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "COMPONENT_SPLIT_REQUEST": True,
    # Choices stay inline, where several fields named "phase" can't collide.
    "POSTPROCESSING_HOOKS": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "text"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
    "loggers": {name: {"level": "WARNING"} for name in ("celery", "httpx", "botocore")},
}
