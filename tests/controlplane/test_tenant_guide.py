"""Runs the shell blocks of docs/tenants.md. A JSON block after one must be part of its last answer."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from controlplane.processes import programs
from tests.factories import public_key

GUIDE = Path(__file__).parents[2] / "docs" / "tenants.md"
EXAMPLE = re.compile(r"```sh\n(.*?)```\n(?:```json\n(.*?)```)?", re.DOTALL)
END = "--- end of an example ---"


def is_part_of(part, whole):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            k in whole and is_part_of(v, whole[k]) for k, v in part.items()
        )
    if isinstance(part, list) and part:
        return all(any(is_part_of(item, each) for each in whole) for item in part)
    return part == whole


def last_answer(printed):
    decoder, position, answer = json.JSONDecoder(), printed.index("{"), None
    while position < len(printed.rstrip()):
        answer, position = decoder.raw_decode(printed, position)
    return answer


def test_every_example_works_against_the_demo_and_answers_as_shown(demo, tmp_path):
    examples = EXAMPLE.findall(GUIDE.read_text())
    script = "".join(f"{commands}echo '{END}'\n" for commands, _ in examples)
    path = [programs.find("kubectl").parent, Path(sys.executable).parent, os.environ["PATH"]]
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "id_ed25519.pub").write_text(f"{public_key()} me@laptop\n")
    environment = {
        "URL": demo.url,
        "TOKEN": demo.summary["tenant_tokens"]["acme"],
        "PATH": os.pathsep.join(map(str, path)),
        "HOME": str(tmp_path),
    }

    run = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=500,
    )

    assert run.returncode == 0, run.stdout[-1000:] + run.stderr
    assert len(examples) == GUIDE.read_text().count("```sh")
    for (commands, shown), printed in zip(examples, run.stdout.split(END)[:-1], strict=True):
        assert not shown or is_part_of(json.loads(shown), last_answer(printed)), commands + printed
