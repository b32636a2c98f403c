"""GPUs as they stand in a sentence."""

from datetime import UTC, datetime

from core.wording import counted


def gpus(count: int, gpu_class: object = "") -> str:
    return counted(count, f"{gpu_class} GPU".lstrip())


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%F %T} UTC"
