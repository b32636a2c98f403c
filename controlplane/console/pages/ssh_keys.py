from typing import Any

from django import forms
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Add, Delete, Values
from controlplane.console.columns import BY_TENANT, TENANT, Column, itself, sortable
from controlplane.console.page import Page
from controlplane.console.widgets import Panel
from core.wording import some
from workers.models import VM, SSHKey
from workers.vms import ssh_keys


class PublicKeyArea(forms.Textarea):
    """A private key doesn't come back with the form that refuses it."""

    def format_value(self, value: Any) -> str | None:
        return "" if ssh_keys.looks_private(value or "") else super().format_value(value)


class AddKey(Add[SSHKey]):
    label, done = "Add an SSH key", "Added."
    asks = ("tenant", "name", "public_key")
    for_members = True

    def effect(self) -> list[str]:
        return ["If you have no key yet, make one on your own computer with: ssh-keygen -t ed25519"]

    def fields(self) -> fields.Fields:
        found = super().fields()
        found["public_key"].widget = PublicKeyArea({"rows": 4, "class": "code", "spellcheck": "false"})
        if not self.viewer.sees_fleet:
            found["tenant"].widget = forms.HiddenInput()
        return found

    def perform(self, values: Values) -> SSHKey:
        return ssh_keys.create(**values, actor=self.actor)


class DeleteKey(Delete[SSHKey]):
    for_members = True

    def effect(self) -> list[str]:
        key, said = self.row, ["New VMs can't be given it any more."]
        vms = key.tenant.vms.filter(deleted_at=None).order_by("name").values_list("name", "public_keys")
        if having := [name for name, keys in vms if key.public_key in keys.values()]:
            advice = "Take it out of ~/.ssh/authorized_keys in each."
            said.append(widgets.notice(f"It still opens {some(having)}.", advice))
        return said


class SSHKeys(Page[SSHKey]):
    icon = "key"
    about = "Public keys that new VMs let in."
    tenant_field = "tenant"
    related = ("tenant",)
    ordering = ("name",)
    columns = (
        itself(),
        TENANT,
        Column("Fingerprint", lambda key: widgets.code(key.fingerprint)),
        sortable("Added", "created_at"),
    )
    details = (Column("Public key", lambda key: widgets.code(key.public_key)),)
    filters = (BY_TENANT,)
    search_fields = ("name", "tenant__name", "fingerprint")
    verbs = (AddKey, DeleteKey)

    def panels(self, request: HttpRequest, row: SSHKey) -> list[Panel | None]:
        return [self.with_add(request, self.panel(request, VM, tenant=row.tenant), VM, tenant=row.tenant_id)]
