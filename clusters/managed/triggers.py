"""Whatever may end a kubeconfig wakes its cluster's job, also where a script does it."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig, NamespaceJob
from core import jobs
from tenants.models import Membership
from tenants.revocation import rights_changed


@receiver(rights_changed)
def _rights_changed(user: User, **signal: Any) -> None:
    kubeconfigs.end_unbacked(Kubeconfig.objects.filter(made_by=user))


@receiver(pre_delete, sender=Kubeconfig)
def _kubeconfig_deleted(instance: Kubeconfig, **signal: Any) -> None:
    _wake(cluster__namespaces=instance.namespace_id)


@receiver([post_save, post_delete], sender=Membership)
def _membership_written(instance: Membership, **signal: Any) -> None:
    _wake(cluster__namespaces__kubeconfigs__made_by=instance.user_id)


def _wake(**lookups: Any) -> None:
    for job in NamespaceJob.objects.filter(**lookups).distinct():
        jobs.wake(job)
