"""GPUs as they stand in a sentence."""

from decimal import Decimal

from core.wording import counted
from gpus.domain import cards


def gpus(count: cards.Cards | Decimal, gpu_class: object = "") -> str:
    return counted(cards.shown(count), f"{gpu_class} GPU".lstrip())
