"""The steps that need an installation's database: `python -m benchmarks.inside MODULE.STEP [NUMBER...]` prints JSON."""

import json
import sys

import django
from django.utils.module_loading import import_string

if __name__ == "__main__":
    django.setup()
    print(json.dumps(import_string(f"benchmarks.{sys.argv[1]}")(*map(int, sys.argv[2:]))))
