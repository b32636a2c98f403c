"""The ready-made groups. None of them may touch users or groups: that takes a superuser."""

from typing import Any

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission

APPS = ("tenants", "clusters", "gpus", "workers")
BILLING_READS = (
    "tenant",
    "quota",
    "price",
    "gpuclass",
    "gpudevice",
    "reservation",
    "vm",
    "vmimage",
    "usagerecord",
    "earning",
    "incident",
)
BILLING_WRITES = ("price", "statement", "adjustment", "budget")
PURPOSES = {
    "operator": "Run the fleet and manage tenants: everything but users.",
    "billing": "Read tenants, classes, what is ordered, quotas, usage, earnings and incidents. "
    "Set prices, budgets and adjustments, and close months.",
    "viewer": "Read everything but users, and change nothing.",
}


def ensure(using: str = "default", **_: Any) -> None:
    """Runs after each migration, so that the groups cover new models too."""
    for label in APPS:
        create_permissions(apps.get_app_config(label), verbosity=0, using=using)
    ours = Permission.objects.using(using).filter(content_type__app_label__in=APPS)
    reads = ours.filter(codename__startswith="view_")
    billing = reads.filter(content_type__model__in=BILLING_READS) | ours.filter(
        content_type__model__in=BILLING_WRITES
    )
    for name, permissions in {"operator": ours, "billing": billing, "viewer": reads}.items():
        Group.objects.using(using).get_or_create(name=name)[0].permissions.set(permissions)
