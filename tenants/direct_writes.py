"""The models are offered to scripts, so the rules of access also hold where one writes users and memberships itself."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q
from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from tenants import events, revocation, sessions
from tenants.models import Member, Membership, Staff, Tenant, Token


@receiver(post_save, sender=User)
def _user_saved(instance: User, created: bool, raw: bool, **signal: Any) -> None:
    if raw:
        return
    if created and instance.is_staff:
        # This is how `createsuperuser` and `create_user(is_staff=True)` ask for one of the hoster's staff.
        Staff.objects.create(user_id=instance.pk)
    elif not created and not instance.is_active:
        sessions.end_all(instance)
        revocation.end_unbacked(instance, actor=events.SYSTEM)


# On deletion too, since `bulk_create` makes a membership without a signal.
@receiver([post_save, post_delete], sender=Membership)
@receiver([post_save, post_delete], sender=Member)
def _membership_written(instance: Membership, **signal: Any) -> None:
    if instance.user_id:
        Staff.objects.filter(user=instance.user_id).delete()


# An invitation that has lost its inviter would pass for one from a command on the server.
@receiver(pre_delete, sender=User)
@receiver(pre_delete, sender=Token)
def _inviter_deleted(instance: User | Token, origin: Any, **signal: Any) -> None:
    made = Q(invited_by=instance) if isinstance(instance, User) else Q(invited_with=instance)
    if getattr(origin, "model", type(origin)) is Tenant:
        # They go with the tenant, of which no event can be written any more.
        return
    revocation.void(Member.objects.filter(made), actor=events.SYSTEM)
