"""What cloud-init gets: the tenant's user data as a part of its own, and then ours."""

from collections.abc import Iterable
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import Any

import yaml

from core.errors import Invalid

MOST_BYTES = 64 * 1024
CONFIG = "#cloud-config"
# By how a part starts, its MIME subtype. Of two that begin alike, the longer is first.
SUBTYPES = {
    "#cloud-config-archive": "cloud-config-archive",
    CONFIG: "cloud-config",
    "#!": "x-shellscript",
    "#cloud-boothook": "cloud-boothook",
    "#include-once": "x-include-once-url",
    "#include": "x-include-url",
    "## template: jinja": "jinja2",
}
# Our keys are added to the tenant's own, and wherever both set a value, theirs stands.
ADD_TO_THEIRS = "list(append)+dict(no_replace,recurse_list)+str()"


class _Loader(yaml.SafeLoader):
    """Refuses the tags that cloud-init does, without building what anchors can make huge."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        node = super().compose_node(parent, index)
        if node and not node.tag.startswith("tag:yaml.org,"):
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark)
        return node


def cleaned(user_data: str) -> str:
    """As Linux needs it, from wherever it was saved. It may hold secrets, so no refusal quotes it."""
    text = user_data.removeprefix("\ufeff").replace("\r\n", "\n")
    blank_lines, text = text[: len(text) - len(text.lstrip())].count("\n"), text.lstrip()
    if len(text.encode()) > MOST_BYTES:
        raise Invalid(
            "user_data", f"This is more than {MOST_BYTES // 1024} KiB. Fetch the rest with #include."
        )
    if text and _subtype(text) == SUBTYPES[CONFIG]:
        _check_config(text, blank_lines)
    return text


def combined(user: str, public_keys: Iterable[str], user_data: str) -> str:
    ours: dict[str, Any] = {
        "user": {"name": user},
        "users": ["default"],
        "ssh_authorized_keys": list(public_keys),
    }
    ours |= {"disable_root": False} if user == "root" else {}
    # A fixed boundary keeps the Secret the same from one look to the next. Base64 can't hold it.
    whole = MIMEMultipart(boundary="gpuplane-part")
    if user_data:
        whole.attach(_part(user_data, "user-data"))
    part = _part(f"{CONFIG}\n{yaml.safe_dump(ours)}", "gpuplane")
    part["Merge-Type"] = ADD_TO_THEIRS
    whole.attach(part)
    return whole.as_string()


def _part(text: str, name: str) -> MIMEText:
    part = MIMEText(text, _subtype(text), "utf-8")
    part.add_header("Content-Disposition", "attachment", filename=name)
    return part


def _subtype(text: str) -> str:
    for start, subtype in SUBTYPES.items():
        if text.startswith(start):
            return subtype
    raise Invalid(
        "user_data", f"cloud-init would ignore this. Start it with {CONFIG}, or with #! for a script."
    )


def _check_config(text: str, blank_lines: int) -> None:
    """cloud-init would skip a part that it can't read, and say so only inside the guest."""
    try:
        root = yaml.compose(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1 + blank_lines}" if mark else ""
        raise Invalid("user_data", f"This is not valid YAML{where}.") from None
    if not isinstance(root, yaml.MappingNode | None):
        raise Invalid("user_data", f"A {CONFIG} must be a map, such as packages: [git].")
