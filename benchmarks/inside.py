"""The steps that need an installation's database: `python -m benchmarks.inside STEP [NUMBER...]` prints JSON."""

import json
import sys

import django

if __name__ == "__main__":
    django.setup()
    from benchmarks import records

    print(json.dumps(getattr(records, sys.argv[1])(*map(int, sys.argv[2:]))))
