"""Cloud credentials."""

from django import forms
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import (
    Column,
    by,
    itself,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, Table, badge
from core.wording import some
from workers.clouds import credentials
from workers.models import CloudCredential, MachinePool, Orphan
from workers.models.clouds import provider_choices
from workers.providers import PROVIDERS
from workers.providers.interface import Provider


def secret_fields(*providers: type[Provider]) -> fields.Fields:
    return {
        name: fields.secret(name.replace("_", " ").capitalize(), f"For {provider.title}.")
        for provider in providers
        for name in provider.secret_fields
    }


def pop_secrets(values: Values) -> dict[str, str]:
    return {name: secret for name in secret_fields(*PROVIDERS.values()) if (secret := values.pop(name, ""))}


class AddCredential(Add[CloudCredential]):
    label, done = "Add a credential", "Stored. It is tested in a moment."
    asks = ("name", "provider", "endpoint", "allowed_regions")

    def effect(self) -> list[str]:
        return ["Its secrets are stored encrypted, and never shown again."]

    def fields(self) -> fields.Fields:
        return super().fields() | secret_fields(*PROVIDERS.values())

    def perform(self, values: Values) -> CloudCredential:
        secrets = pop_secrets(values)
        return credentials.create(secrets=secrets, actor=self.actor, **values)


class Replace(Edit[CloudCredential]):
    label = "Replace secrets"
    asks = ("endpoint",)

    def effect(self) -> list[str]:
        return ["While it has machines, new secrets must work and be of the same account."]

    def fields(self) -> fields.Fields:
        found = secret_fields(self.row.provider_type)
        for field in found.values():
            field.required, field.help_text = True, ""
        return found | super().fields()

    def perform(self, values: Values) -> CloudCredential:
        secrets = pop_secrets(values)
        return credentials.update(self.row, values, secrets=secrets, actor=self.actor)


class LimitRegions(Edit[CloudCredential]):
    verb, label = "regions", "Allowed regions"
    asks = ("allowed_regions",)

    def is_offered(self) -> bool:
        return self.row.provider_type.regional

    def effect(self) -> list[str]:
        return ["An empty list allows every region. One that has pools or orphans can't be taken away."]

    def perform(self, values: Values) -> CloudCredential:
        return credentials.update(self.row, values, actor=self.actor)


class Test(Action[CloudCredential]):
    verb, label = "test", "Test"

    def effect(self) -> list[str]:
        return ["Asks the provider for the account and its regions. It buys nothing."]

    def perform(self, values: Values) -> Outcome:
        if error := credentials.test(self.row).error:
            return Outcome(failed=f"The test failed. {error}")
        return Outcome(
            f"The provider accepts it, for the account {self.row.account}. Only a purchase shows that it may buy."
        )


class Sizes(Action[CloudCredential]):
    verb, label = "sizes", "Sizes and images"

    def is_offered(self) -> bool:
        return bool(self.row.regions)

    def fields(self) -> fields.Fields:
        return {"region": forms.ChoiceField(choices=[(region, region) for region in self.row.regions])}

    def perform(self, values: Values) -> object:
        rows = [
            [
                widgets.code(size.name),
                f"{size.gpus} {size.gpu_vendor} {size.gpu_model}",
                size.cpus,
                f"{size.memory_mib / 1024:,.0f} GiB",
                *(widgets.price(price, "USD") for price in (size.price_per_hour, size.spot_price_per_hour)),
            ]
            for size in credentials.sizes(self.row, values["region"])
        ]
        table = Table(["Size", "GPUs", "CPUs", "Memory", "Hourly", "Spot"], rows, "It sells no GPUs there.")
        panels = [Panel(f"Sizes in {values['region']}", table)]
        if (images := credentials.images(self.row, values["region"])) is not None:
            cells = [
                [widgets.code(each.reference), each.distribution, each.name, each.architecture]
                for each in images
            ]
            headers = ["Image", "Distribution", "Name", "Architecture"]
            panels.append(Panel("Images", Table(headers, cells, "It lists no Ubuntu or Debian image there.")))
        return self.show("admin/result.html", panels=panels)


class DeleteCredential(Delete[CloudCredential]):
    consequence = "gpuplane stops sweeping this account. It must have no pools and no orphans."

    def effect(self) -> list[str]:
        orphans = [str(orphan) for orphan in self.row.orphans.order_by("pk")]
        said = [f"Its orphans: {some(orphans, 20)}."] if orphans else []
        return [*self.obstacle(ignoring=(Orphan,)), self.consequence, *said]

    def fields(self) -> fields.Fields:
        return {"force": fields.tick("Force", "Forget its orphans, for an account that is closed.")}

    def perform(self, values: Values) -> Outcome:
        orphans = [str(orphan) for orphan in self.row.orphans.all()]
        credentials.delete(self.row, actor=self.actor, **values)
        left = f"These may still be paid for. Delete them at the provider: {some(orphans, 20)}."
        return Outcome(self.done, left_behind=[left] if orphans else [])


def status_of(credential: CloudCredential) -> str:
    return badge("Failing" if credential.error else "Healthy" if credential.tested_at else "Pending")


class Credentials(Page[CloudCredential]):
    icon, heading = "lock", "Credentials"
    about = "Access to the cloud accounts that machine pools buy from."
    columns = (
        itself(),
        status_column(status_of),
        Column("Provider", "provider_type.title", "provider"),
        sortable("Account", "account"),
        sortable("Tested", "tested_at"),
    )
    details = (
        Column("Endpoint", lambda credential: widgets.code(credential.endpoint)),
        Column("Allowed regions", lambda credential: ", ".join(credential.allowed_regions) or "All"),
        Column("Regions", lambda credential: ", ".join(credential.regions)),
    )
    filters = (by("provider", "provider", provider_choices()),)
    search_fields = ("name", "account")
    verbs = (AddCredential, Test, Sizes, LimitRegions, Replace, DeleteCredential)

    def is_in_progress(self, row: CloudCredential) -> bool:
        return not row.tested_at

    def notices(self, request: HttpRequest, row: CloudCredential) -> list[str]:
        if row.error:
            return [widgets.notice("It is failing.", row.error, "bad")]
        return [widgets.notice(f"Can't sweep {each}.", each.error) for each in row.listings.exclude(error="")]

    def panels(self, request: HttpRequest, row: CloudCredential) -> list[Panel | None]:
        pools = self.with_add(
            request, self.panel(request, MachinePool, credential=row), MachinePool, credential=row.pk
        )
        return [pools, self.panel(request, Orphan, credential=row)]
