"""Checks of single fields of pools and images. Those that compare fields are in the services."""

import re
from ipaddress import ip_address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator

from clusters import validation
from clusters.objects import quantities

WORKER_RESOURCES = "cpu|memory|ephemeral-storage|hugepages-[0-9]+[KMG]i"
# A kubelet that is given any other label in Kubernetes' own domains refuses to start.
KUBELET_LABELS = (
    r"(.+\.)?(node|kubelet)\.kubernetes\.io/.+"
    r"|topology\.kubernetes\.io/(zone|region)|kubernetes\.io/(os|arch)"
)

validate_path = RegexValidator(
    r"^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+\Z", "Give an absolute path of letters, digits, '.', '_' and '-'."
)
validate_image = RegexValidator(r"^[A-Za-z0-9][-A-Za-z0-9_.:/@]*\Z", "This is not an image's name.")
validate_slug = RegexValidator(r"^[A-Za-z0-9][-A-Za-z0-9_.]*\Z", "Use letters, digits, '.', '_' and '-'.")
validate_login = RegexValidator(r"^[a-z_][-a-z0-9_]*\Z", "This is not a Linux user's name.")
# A tenant can read the URL in its DataVolume, so it may hold no password.
validate_image_url = RegexValidator(
    r"^(docker|https)://[A-Za-z0-9\[][-.:A-Za-z0-9\]]*/[!-~]+\Z",
    "Give docker://REGISTRY/IMAGE or https://HOST/FILE, with no spaces, user name or password.",
)


class Volume(msgspec.Struct, forbid_unknown_fields=True):
    size_gib: Annotated[int, msgspec.Meta(ge=1, le=16384)]
    mount_path: Annotated[str, msgspec.Meta(max_length=200)]
    filesystem: Literal["ext4", "xfs"] = "ext4"


def shaped(value: Any, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValidationError(f"{error}.", "invalid") from None


def validate_words(value: Any) -> None:
    if any("\0" in word for word in shaped(value, list[str])):
        raise ValidationError("Text can't hold a null character.", "invalid")


def validate_regions(value: Any) -> None:
    regions = shaped(value, list[str])
    for region in regions:
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", region):
            raise ValidationError(f"{region!r} is not a region's name, such as eu-west-1.", "invalid")
        if regions.count(region) > 1:
            raise ValidationError(f"{region} is listed twice.", "invalid")
        if _partition_prefix(region) != _partition_prefix(regions[0]):
            message = (
                f"{regions[0]} and {region} are in different partitions of AWS, and no keys work in both."
            )
            raise ValidationError(f"{message} Add a credential for each.", "invalid")


def _partition_prefix(region: str) -> str:
    """Empty in AWS's usual partition. boto3 knows this too, but is an optional extra."""
    found = re.match(r"(cn|eusc|us-gov|[a-z]+-iso[a-z]?)-", region)
    return found[1] if found else ""


def validate_environment(value: Any) -> None:
    for name, text in shaped(value, dict[str, str]).items():
        if not re.fullmatch(r"[-._a-zA-Z][-._a-zA-Z0-9]*", name):
            raise ValidationError(f"{name!r} is not an environment variable's name.", "invalid")
        validate_words([text])


def validate_resources(value: Any) -> None:
    resources = shaped(value, dict[Literal["requests", "limits"], dict[str, str | int | float]])
    for amounts in resources.values():
        for name, quantity in amounts.items():
            if not re.fullmatch(WORKER_RESOURCES, name):
                message = (
                    f"{name} can't be asked for here: only cpu, memory, ephemeral-storage and hugepages."
                )
                raise ValidationError(f"{message} For GPUs, set gpu_class and gpus_per_worker.", "invalid")
            validation.validate_quantity(quantity)
    for name, limit in resources.get("limits", {}).items():
        if quantities.parse(resources.get("requests", {}).get(name, 0)) > quantities.parse(limit):
            raise ValidationError(f"The request for {name} is above its limit.", "invalid")


TEMPLATE_FIELDS = {
    "node_selector": validation.validate_labels,
    "tolerations": validation.validate_tolerations,
    "priority_class_name": validation.validate_object_name,
    "node_affinity": validation.validate_node_affinity,
    "resources": validate_resources,
}


def validate_template(value: Any) -> None:
    for name, setting in shaped(value, dict[str, Any]).items():
        if name not in TEMPLATE_FIELDS:
            message = f"A template has no field {name!r}. It takes {', '.join(TEMPLATE_FIELDS)}."
            raise ValidationError(message, "invalid")
        try:
            if setting not in (None, "", [], {}):
                TEMPLATE_FIELDS[name](setting)
        except ValidationError as error:
            raise ValidationError(f"{name}: {error.messages[0]}", "invalid") from None


def validate_volumes(value: Any) -> None:
    paths = [volume.mount_path for volume in shaped(value, list[Volume])]
    for path in paths:
        validate_path(path)
        if paths.count(path) > 1:
            raise ValidationError(f"Two volumes are mounted at {path}.", "invalid")


def validate_node_labels(value: Any) -> None:
    validation.validate_labels(value)
    for key in value:
        if re.match(r"(.+\.)?(kubernetes|k8s)\.io/", key) and not re.fullmatch(KUBELET_LABELS, key):
            message = (
                f"A kubelet may not give itself the label {key}. Use another domain, or node.kubernetes.io."
            )
            raise ValidationError(message, "invalid")


def validate_endpoint(value: str) -> None:
    """Plain HTTP would show the secret to the network, so it is for this host only."""
    try:
        url = urlsplit(value)
        is_local = url.scheme == "http" and (
            url.hostname == "localhost" or ip_address(url.hostname or "").is_loopback
        )
    except ValueError:
        is_local = False
    validation.validate_https_url(value.replace("http", "https", 1) if is_local else value)
    if not re.fullmatch("[!-~]+", value):
        raise ValidationError("An address holds only ASCII characters, and no spaces.", "invalid")
