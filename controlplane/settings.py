"""Every setting comes from the environment. docs/settings.md describes them."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from controlplane.environment import (
    STATE_DIR,
    address,
    all_or_none,
    choice,
    currency,
    database,
    fernet_keys,
    issuer,
    mail_server,
    member_mapping,
    networks,
    node_conditions,
    number,
    origin,
    redis_url,
    secret,
    sender,
    staff_mapping,
    text,
    words,
)

PACKAGE_DIR = Path(__file__).parent

GPUPLANE_STATE_DIR = STATE_DIR
GPUPLANE_BIND = address("GPUPLANE_BIND", "127.0.0.1:8000")
GPUPLANE_ADMISSION_BIND = address("GPUPLANE_ADMISSION_BIND", "127.0.0.1:8443")
GPUPLANE_WEB_WORKERS = number("GPUPLANE_WEB_WORKERS", 2, least=1)
GPUPLANE_DATABASE_CONNECTIONS = number("GPUPLANE_DATABASE_CONNECTIONS", 3, least=2)
GPUPLANE_CLIENT_SECONDS = number("GPUPLANE_CLIENT_SECONDS", 20, least=1)
GPUPLANE_URL = origin("GPUPLANE_URL", f"http://127.0.0.1:{GPUPLANE_BIND[1]}", "https", "http")
GPUPLANE_ADMISSION_URL = origin(
    "GPUPLANE_ADMISSION_URL", f"https://127.0.0.1:{GPUPLANE_ADMISSION_BIND[1]}", "https"
)
GPUPLANE_ENCRYPTION_KEYS = fernet_keys("GPUPLANE_ENCRYPTION_KEYS")
GPUPLANE_METRICS_TOKEN = secret("GPUPLANE_METRICS_TOKEN")
GPUPLANE_OWN_NAMESPACE = text("GPUPLANE_OWN_NAMESPACE", "gpuplane")
GPUPLANE_CURRENCY = currency("GPUPLANE_CURRENCY", "USD")
GPUPLANE_DEFAULT_QUOTA = number("GPUPLANE_DEFAULT_QUOTA", 0) if text("GPUPLANE_DEFAULT_QUOTA") else None
GPUPLANE_ATTACHMENT_GRACE_SECONDS = number("GPUPLANE_ATTACHMENT_GRACE_SECONDS", 120, least=1)
GPUPLANE_UNSTARTED_SECONDS = number("GPUPLANE_UNSTARTED_SECONDS", 600, least=1)
GPUPLANE_LOST_GRACE_SECONDS = number("GPUPLANE_LOST_GRACE_SECONDS", 300)
GPUPLANE_FAULT_CONDITIONS = node_conditions(
    "GPUPLANE_FAULT_CONDITIONS",
    "*=True:*IsNotHealthy,GpuXidError=True,SysLogsXIDError=True,AcceleratedHardwareReady=False",
)
GPUPLANE_QUIET_SECONDS = number("GPUPLANE_QUIET_SECONDS", 3 * GPUPLANE_LOST_GRACE_SECONDS)
GPUPLANE_INCIDENTS_PER_WEEK = number("GPUPLANE_INCIDENTS_PER_WEEK", 3, least=1)
GPUPLANE_PATIENCE_SECONDS = number("GPUPLANE_PATIENCE_SECONDS", 600)
GPUPLANE_LONG_IDLE_SECONDS = number("GPUPLANE_LONG_IDLE_SECONDS", 86400)
GPUPLANE_SPOT_NOTICE_SECONDS = number("GPUPLANE_SPOT_NOTICE_SECONDS", 30, least=1)
GPUPLANE_RESERVATION_CLEARING_SECONDS = number("GPUPLANE_RESERVATION_CLEARING_SECONDS", 120, least=1)
GPUPLANE_RESERVATION_HORIZON_DAYS = number("GPUPLANE_RESERVATION_HORIZON_DAYS", 180, least=1)
GPUPLANE_RESERVATION_LONGEST_DAYS = number("GPUPLANE_RESERVATION_LONGEST_DAYS", 366, least=1)
GPUPLANE_RESERVATION_LEAD_FACTOR = number("GPUPLANE_RESERVATION_LEAD_FACTOR", 0)
GPUPLANE_RESERVATIONS_PER_TENANT = number("GPUPLANE_RESERVATIONS_PER_TENANT", 100, least=1)
GPUPLANE_LEASE_SECONDS = number("GPUPLANE_LEASE_SECONDS", 30, least=2)
GPUPLANE_CLOUD_SETTLE_SECONDS = number("GPUPLANE_CLOUD_SETTLE_SECONDS", 300, least=1)
GPUPLANE_FULL_PASS_SECONDS = number("GPUPLANE_FULL_PASS_SECONDS", 30, least=1)
GPUPLANE_EVENT_RETENTION_DAYS = number("GPUPLANE_EVENT_RETENTION_DAYS", 90, least=1)
GPUPLANE_REQUESTS_PER_MINUTE = number("GPUPLANE_REQUESTS_PER_MINUTE", 6000, least=1)
GPUPLANE_TENANT_PRIORITY_CLASSES = words(text("GPUPLANE_TENANT_PRIORITY_CLASSES"))
GPUPLANE_TENANT_TOLERATION_KEYS = words(text("GPUPLANE_TENANT_TOLERATION_KEYS"))
GPUPLANE_WEBHOOK_NETWORKS = networks("GPUPLANE_WEBHOOK_NETWORKS")
GPUPLANE_HEARTBEAT_DIR = text("GPUPLANE_HEARTBEAT_DIR")
GPUPLANE_STUCK_SECONDS = number("GPUPLANE_STUCK_SECONDS", 120, least=5)
GPUPLANE_LOG_FORMAT = choice("GPUPLANE_LOG_FORMAT", "text", "json")
DATA_UPLOAD_MAX_MEMORY_SIZE = number("GPUPLANE_MAX_BODY_BYTES", 1024 * 1024, least=1024)
REDIS_URL = redis_url("REDIS_URL")

SECRET_KEY = secret("GPUPLANE_SECRET_KEY")
LOOPBACK_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
PUBLIC_HOST = re.sub(r":\d+$", "", urlsplit(GPUPLANE_URL).netloc)
ALLOWED_HOSTS = [PUBLIC_HOST, *LOOPBACK_HOSTS, *words(text("GPUPLANE_ALLOWED_HOSTS"))]
CSRF_TRUSTED_ORIGINS = [GPUPLANE_URL]
# Whether a domain joins the browsers' HSTS preload list is for its owner to decide.
SILENCED_SYSTEM_CHECKS = ["security.W021"]
if GPUPLANE_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # Probes and Prometheus ask each replica directly, not through the proxy that ends TLS.
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$"]
elif PUBLIC_HOST in LOOPBACK_HOSTS:
    # These checks ask for TLS, which traffic that stays on this machine can do without.
    SILENCED_SYSTEM_CHECKS += ["security.W004", "security.W008", "security.W012", "security.W016"]

GPUPLANE_HOSTER_NAME = text("GPUPLANE_HOSTER_NAME", PUBLIC_HOST)[:200]
GPUPLANE_SUPPORT = text("GPUPLANE_SUPPORT", "your hoster")
GPUPLANE_INVITATION_SECONDS = number("GPUPLANE_INVITATION_SECONDS", 7 * 24 * 3600, least=1)
GPUPLANE_MAIL = mail_server("EMAIL_URL")
globals().update(GPUPLANE_MAIL)
DEFAULT_FROM_EMAIL = sender("GPUPLANE_MAIL_FROM", f"gpuplane@{PUBLIC_HOST}")
EMAIL_TIMEOUT = 10
PASSWORD_RESET_TIMEOUT = 3600

GPUPLANE_OIDC_ISSUER = issuer("GPUPLANE_OIDC_ISSUER")
GPUPLANE_OIDC_CLIENT_ID = text("GPUPLANE_OIDC_CLIENT_ID")
GPUPLANE_OIDC_CLIENT_SECRET = secret("GPUPLANE_OIDC_CLIENT_SECRET")
GPUPLANE_OIDC_SCOPES = text("GPUPLANE_OIDC_SCOPES", "openid,email,profile").replace(",", " ").split()
GPUPLANE_OIDC_CLAIM = text("GPUPLANE_OIDC_CLAIM", "groups")
GPUPLANE_OIDC_STAFF = staff_mapping("GPUPLANE_OIDC_STAFF")
GPUPLANE_OIDC_MEMBERS = member_mapping("GPUPLANE_OIDC_MEMBERS")
all_or_none(
    {
        "GPUPLANE_OIDC_ISSUER": GPUPLANE_OIDC_ISSUER,
        "GPUPLANE_OIDC_CLIENT_ID": GPUPLANE_OIDC_CLIENT_ID,
        "GPUPLANE_OIDC_CLIENT_SECRET": GPUPLANE_OIDC_CLIENT_SECRET,
        "GPUPLANE_OIDC_STAFF or GPUPLANE_OIDC_MEMBERS": GPUPLANE_OIDC_STAFF or GPUPLANE_OIDC_MEMBERS,
    }
)

DATABASES: dict[str, dict[str, Any]] = {"default": database("DATABASE_URL")}
DATABASES["default"] |= {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
# Only the web process is scraped, so only it pays for counting queries.
COUNTS_QUERIES = "PROMETHEUS_MULTIPROC_DIR" in os.environ
if DATABASES["default"].get("ENGINE", "").endswith("sqlite3"):
    if COUNTS_QUERIES:
        DATABASES["default"]["ENGINE"] = "django_prometheus.db.backends.sqlite3"
    # SQLite has no row locks, so every transaction takes the write lock as it begins.
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL",
    }
else:
    DATABASES["default"]["ENGINE"] = (
        "controlplane.postgresql.counted" if COUNTS_QUERIES else "controlplane.postgresql"
    )
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 5,
        # A server that falls silent is given up on after about half a minute.
        "keepalives_idle": 15,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
    } | DATABASES["default"].get("OPTIONS", {})
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "controlplane",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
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
    "django_prometheus.middleware.PrometheusBeforeMiddleware",
    "controlplane.logs.request_ids",
    "controlplane.outages.DatabaseOutages",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
    "django_prometheus.middleware.PrometheusAfterMiddleware",
]
ROOT_URLCONF = "controlplane.urls"

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
LOGIN_REDIRECT_URL = "admin:index"
LOGOUT_REDIRECT_URL = "admin:login"
# Behind a proxy everyone has one address, so the address alone would let anyone lock everyone out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "admin/locked_out.html"
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False
AXES_VERBOSE = False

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
    "formatters": {
        "text": {"()": "controlplane.logs.TextFormatter"},
        "json": {"()": "controlplane.logs.JSONFormatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": GPUPLANE_LOG_FORMAT}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
    "loggers": {name: {"level": "WARNING"} for name in ("axes", "celery", "httpx", "botocore")},
}
