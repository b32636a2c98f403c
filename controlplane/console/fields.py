"""Form fields. Forms only parse: the service functions hold the rules."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import yaml
from django import forms
from django.db import models

Fields = dict[str, forms.Field]


def as_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).strip() if value else ""


class YAMLField(forms.CharField):
    """A list or a map, as it would be pasted from a manifest. JSON is YAML too."""

    def __init__(self, empty: Any, **options: Any) -> None:
        self.empty = empty
        super().__init__(
            widget=forms.Textarea({"rows": 3, "class": "code", "spellcheck": "false"}), **options
        )

    def prepare_value(self, value: Any) -> str:
        return value if isinstance(value, str) else as_yaml(value)

    def to_python(self, value: Any) -> Any:
        if not (text := super().to_python(value)):
            return self.empty
        try:
            # A few nested aliases can stand for gigabytes.
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
                raise forms.ValidationError("Write this without YAML aliases.")
            plain = json.dumps(yaml.safe_load(text), allow_nan=False, ensure_ascii=False).encode()
        except (yaml.YAMLError, TypeError, ValueError, RecursionError):
            raise forms.ValidationError("This is not valid YAML or JSON. Put dates in quotes.") from None
        if b"\\u0000" in plain:
            raise forms.ValidationError("Null characters are not allowed.")
        if type(parsed := json.loads(plain)) is not type(self.empty):
            shape = "a list, such as [a, b]" if isinstance(self.empty, list) else "a map, such as key: value"
            raise forms.ValidationError(f"This must be {shape}.")
        return parsed


class SecretArea(forms.Textarea):
    """Comes back empty when the form does."""

    def format_value(self, value: Any) -> str:
        return ""


class MomentInput(forms.DateTimeInput):
    input_type = "datetime-local"

    def format_value(self, value: Any) -> str | None:
        return f"{value:%FT%T}" if isinstance(value, datetime) else value


def secret(label: str, help_text: str = "", *, required: bool = False) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, help_text=help_text, required=required, widget=widget)


def tick(label: str, help_text: str = "") -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


def of_model(model: type[models.Model], names: Iterable[str]) -> Fields:
    """As a ModelForm's, which we can't use: it writes to the row before a service function sees it."""
    return {name: _form_field(model._meta.get_field(name)) for name in names}


def _form_field(source: Any) -> forms.Field:
    field = source.formfield(show_hidden_initial=False)
    if isinstance(source, models.JSONField):
        default = source.get_default()
        options = {"label": field.label, "help_text": field.help_text, "required": field.required}
        field = YAMLField(type(default)(), initial=default, **options)
    elif isinstance(source, models.DateTimeField):
        field.widget = MomentInput({"step": 1})
        field.help_text = f"{field.help_text} In UTC.".strip()
    if isinstance(field, forms.ModelChoiceField):
        field.empty_label = "Choose…" if field.required else "None"
    elif isinstance(field, forms.ChoiceField):
        blank = [("", "Choose…" if field.required else "Automatic")]
        field.choices = source.get_choices(source.blank or not source.has_default(), blank)
    else:
        field.validators = [*field.validators, *(v for v in source.validators if v not in field.validators)]
    return field
