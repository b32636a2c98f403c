"""`python -m benchmarks.soak.sabotage NAME,NAME ARGUMENTS` is `gpuplane ARGUMENTS` with those bugs in it."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import django

from benchmarks.soak.sabotage import SABOTAGES, bugs


def replace(target: str, stand_in: Callable[..., Any]) -> None:
    real = pkgutil.resolve_name(target)
    owner, _, name = target.replace(":", ".").rpartition(".")
    setattr(pkgutil.resolve_name(owner), name, lambda *a, **k: stand_in(real, *a, **k))


def main() -> None:
    names = sys.argv.pop(1).split(",")
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    django.setup()
    for sabotage in (SABOTAGES[name] for name in names):
        replace(sabotage.target, sabotage.stand_in)
        if sabotage.safeguard:
            replace(sabotage.safeguard, bugs.do_nothing)
    pkgutil.resolve_name("controlplane.cli:main")()


if __name__ == "__main__":
    main()
