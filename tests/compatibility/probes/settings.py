"""Where each environment variable ends up in Django's settings, and what is there without it."""

import importlib
import json
import os
import sys
from functools import reduce
from operator import getitem

from tests.compatibility.probes import answer


def describe(variables):
    """Each variable comes with a `sample` value, the `path` to its setting, and any that it `needs`."""
    unset = load({})

    def read(name, asked):
        given = load(asked.get("needs", {}) | {name: asked["sample"]})
        return asked | {"default": at(unset, asked["path"]), "set": at(given, asked["path"])}

    return {name: read(name, asked) for name, asked in variables.items()}


def load(env):
    for module in [name for name in sys.modules if name.startswith("controlplane")]:
        del sys.modules[module]
    os.environ.update(env)
    settings = importlib.import_module("controlplane.settings")
    for name in env:
        del os.environ[name]
    return {name: getattr(settings, name) for name in dir(settings)}


def at(settings, path):
    try:
        value = reduce(getitem, path, settings)
    except KeyError:
        return "no such setting"
    return json.loads(json.dumps(value, default=str).replace(os.environ["HOME"], "~"))


if __name__ == "__main__":
    answer(describe)
