"""Form fields. Forms only parse: the service functions hold the rules."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any

import yaml
from django import forms
from django.db import models

from clusters.models import Namespace
from controlplane.configuration import structures
from core import documents, money
from core.errors import Invalid, Refusal
from gpus.domain import cards

Fields = dict[str, forms.Field]

# Shown in the empty field.
EXAMPLES = {
    "command": "[python, train.py]",
    "args": "[--epochs, 10]",
    "env": "LOG_LEVEL: info",
    "template": "resources:\n  requests: {cpu: 4, memory: 16Gi}",
    "node_selector": "nvidia.com/gpu.product: NVIDIA-L4",
    "dra": "device_class: gpu.nvidia.com\ndriver: gpu.nvidia.com\nattributes: {productName: NVIDIA L4}",
    "labels": "example.com/pool: burst",
    "tolerations": "- {key: nvidia.com/gpu, operator: Exists}",
    "taints": "- {key: nvidia.com/gpu, effect: NoSchedule}",
    "volumes": "- {size_gib: 500, mount_path: /data, filesystem: xfs}",
}
BLANK_CHOICES = {"ssh_service_type": "None: no VMs"}


def as_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).strip() if value else ""


class YAMLField(forms.CharField):
    """A list or a map, as it would be pasted from a manifest. It is read as `gpuplane apply` reads a file."""

    def __init__(self, name: str, empty: Any, **options: Any) -> None:
        self.name, self.empty = name, empty
        widget = forms.Textarea({"rows": 3, "class": "code", "spellcheck": "false"})
        widget.attrs["placeholder"] = EXAMPLES.get(name, False)
        # Stripping would take the indentation off the first line only.
        super().__init__(widget=widget, strip=False, **options)

    def prepare_value(self, value: Any) -> str:
        return value if isinstance(value, str) else as_yaml(value)

    def to_python(self, value: Any) -> Any:
        try:
            found = documents.read(super().to_python(value) or "")
        except documents.Unreadable as error:
            raise forms.ValidationError(str(error)) from None
        if not found:
            return self.empty
        if found[1:]:
            raise forms.ValidationError(
                f"Line {found[1].line}: This starts a second document. Give only one."
            )
        if type(parsed := structures.typed(self.name, found[0].value)) is not type(self.empty):
            shape = "a list, such as [a, b]" if isinstance(self.empty, list) else "a map, such as key: value"
            raise forms.ValidationError(f"This must be {shape}.")
        return parsed


class PartOfCardField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return cards.written(value) if isinstance(value, Decimal) else value

    def to_python(self, value: Any) -> Any:
        try:
            return cards.parse(super().to_python(value) or "")
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class NamespaceChoice(forms.ModelChoiceField):
    def label_from_instance(self, obj: Namespace) -> str:
        return f"{obj} ({obj.tenant}, in {obj.cluster})"


class SecretArea(forms.Textarea):
    """Comes back empty when the form does."""

    def format_value(self, value: Any) -> str:
        return ""


class MomentInput(forms.DateTimeInput):
    input_type = "datetime-local"

    def format_value(self, value: Any) -> str | None:
        return f"{value:%FT%T}" if isinstance(value, datetime) else value


class MoneyInput(forms.NumberInput):
    def format_value(self, value: Any) -> str | None:
        return money.exact(value) if isinstance(value, Decimal) else super().format_value(value)


def secret(label: str, help_text: str = "", *, required: bool = False) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, help_text=help_text, required=required, widget=widget)


def new_password(label: str) -> Fields:
    """Taken as typed, as the login form takes it, and twice, as nobody can see it."""
    found = {
        "password": secret(label, required=True),
        "password_again": secret(f"{label} again", required=True),
    }
    for field in found.values():
        field.strip = False
    return dict(found)


def pop_password(values: dict[str, Any]) -> str:
    if (password := values.pop("password")) != values.pop("password_again"):
        raise Invalid("password_again", "The two passwords differ. Type both again.")
    return password


def is_secret(field: forms.Field) -> bool:
    return isinstance(field.widget, forms.PasswordInput | SecretArea)


def tick(label: str, help_text: str = "") -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


def default_cluster_if_empty(field: forms.Field) -> None:
    assert isinstance(field, forms.ModelChoiceField)
    field.required, field.empty_label = False, "The tenant's default"


def show_refusal(form: forms.Form, refusal: Refusal) -> None:
    """Beside the field that it blames, if the form has that."""
    form.add_error(refusal.attr if refusal.attr in form.fields else None, refusal.message)


def of_model(model: type[models.Model], names: Iterable[str]) -> Fields:
    """As a ModelForm's, which we can't use: it writes to the row before a service function sees it."""
    return {name: _form_field(model._meta.get_field(name)) for name in names}


def _form_field(source: Any) -> forms.Field:
    field = source.formfield(show_hidden_initial=False)
    if source.verbose_name[1:2].isupper():
        # Django would write VGPU.
        field.label = source.verbose_name
    if isinstance(source, models.JSONField):
        default = source.get_default()
        options = {"label": field.label, "help_text": field.help_text, "required": field.required}
        field = YAMLField(source.name, type(default)(), initial=default, **options)
    elif source.name == "gpu_fraction":
        said = f"{field.help_text} Such as 0.25 or 1/7. Empty is 1."
        field = PartOfCardField(label=field.label, help_text=said, required=False, initial=field.initial)
    elif isinstance(source, models.DecimalField):
        field.widget = MoneyInput(field.widget.attrs)
    elif isinstance(source, models.DateTimeField):
        field.widget = MomentInput({"step": 1})
        field.help_text = f"{field.help_text} In UTC.".strip()
    if isinstance(field, forms.ModelChoiceField):
        field.empty_label = "Choose…" if field.required else "None"
    elif isinstance(field, forms.ChoiceField):
        blank = [("", "Choose…" if field.required else BLANK_CHOICES.get(source.name, "Automatic"))]
        field.choices = source.get_choices(source.blank or not source.has_default(), blank)
    else:
        field.validators = [*field.validators, *(v for v in source.validators if v not in field.validators)]
    return field
