"""Run `python -m tests.compatibility.record` on the commit that is released. It takes about two minutes."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.compatibility.releases import FIXTURES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surface-only", action="store_true", help="what it offers, and not what it stores")
    surface_only = parser.parse_args().surface_only
    version = tomllib.loads((FIXTURES.parents[2] / "pyproject.toml").read_text())["project"]["version"]
    target = FIXTURES / version
    if (made := target / ("surface" if surface_only else "data")).exists():
        sys.exit(f"{made} exists, and a release's fixtures are never made again.")
    # It stays after a failure, for its logs.
    work = Path(tempfile.mkdtemp(prefix="gpuplane-recording-"))
    print(f"Recording {version} in {work}")
    # Imported late, because gpuplane reads this variable as it is imported.
    os.environ["GPUPLANE_STATE_DIR"] = str(work / "gpuplane")
    from tests.compatibility.record import steps

    files = {} if surface_only else steps.record_installation(work)
    files |= {} if (target / "surface").exists() else steps.record_code(work)
    for name, content in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else as_lines(content, 3 if "rows" in name else 2) + "\n"
        (target / name).write_text(text, encoding="utf-8")
    shutil.rmtree(work)
    print(f"Wrote {target}.")
    if not surface_only:
        print("Add a program.py that uses its Python names, and its output as program.txt.")


def as_lines(value, depth, indent=""):
    """JSON with one line for each entry at that depth, which keeps it small and still readable."""
    if not (depth and value and isinstance(value, dict | list)):
        return json.dumps(value, separators=(",", ":"))
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + as_lines(each, 0) for each in value) + f"\n{indent}]"
    lines = (f"{inner}{json.dumps(key)}: {as_lines(each, depth - 1, inner)}" for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    main()
