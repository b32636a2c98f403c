"""The images that hosters offer."""

from typing import Any

from django.db import transaction

from core.errors import Invalid
from tenants import records
from workers.models import VMImage


def create(*, actor: str, **values: Any) -> VMImage:
    image = VMImage(**values)
    if "max_disk_gib" not in values:
        image.max_disk_gib = max(image.max_disk_gib, image.min_disk_gib)
    elif "min_disk_gib" not in values:
        image.min_disk_gib = min(image.max_disk_gib, image.min_disk_gib)
    _check_sizes(image)
    return records.create(image, actor=actor)


@transaction.atomic
def update(image: VMImage, values: dict[str, Any], *, actor: str) -> VMImage:
    """A new URL or user reaches the VMs whose disk isn't imported yet. The others keep their disks."""
    _check_sizes(records.update(image, values, actor=actor, fixed=["name"]))
    image.vms.filter(is_imported=False).update(ssh_user=image.user)
    return image


def _check_sizes(image: VMImage) -> None:
    if image.min_disk_gib > image.max_disk_gib:
        raise Invalid("max_disk_gib", f"This is below the smallest disk, which is {image.min_disk_gib} GiB.")
