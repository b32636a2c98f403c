"""KubeVirt's and CDI's own CRDs, and a recording of KubeVirt, where they are beside this checkout."""

import json
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data" / "kubevirt"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="KubeVirt's data is not beside this checkout")


def definitions_by_kind():
    found = json.loads((DATA / "crds-v1.9.0.json").read_text())["items"]
    found.append(json.loads((DATA / "cdi-datavolume-crd.json").read_text()))
    return {each["spec"]["names"]["kind"]: each["spec"] for each in found}


def closed(schema):
    """The schema, made to refuse the unknown fields that the API server would drop."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or schema.get("type") != "object"
    return schema if is_open or "properties" not in schema else schema | {"additionalProperties": False}
