"""The fixtures that each release left. They are made once, and never edited."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d")


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.name = folder.name
        # Without it, only what the release offers is recorded, and nothing that it stored.
        self.has_data = (folder / "data").exists()

    @cached_property
    def _age(self):
        recorded_at = datetime.fromisoformat((self.folder / "recorded-at.txt").read_text().strip())
        return timedelta(seconds=(datetime.now(UTC) - recorded_at) // timedelta(seconds=1))

    def text(self, name):
        """Every time in it is moved as if the recording had just ended, so nothing in a fixture ages."""
        return MOMENT.sub(
            lambda found: (datetime.fromisoformat(found[0]) + self._age).isoformat(found[1]),
            (self.folder / name).read_text(encoding="utf-8"),
        )

    def surface(self, name):
        return json.loads((self.folder / "surface" / f"{name}.json").read_bytes())

    def json(self, name):
        return json.loads(self.text(name))

    @cached_property
    def secrets(self):
        return self.json("throwaway-secrets.json")

    def write_state_folder(self, state_dir):
        (state_dir / "secrets").mkdir(parents=True)
        for name, content in self.secrets["files"].items():
            (state_dir / "secrets" / name).write_text(content)


def write_sqlite(path, dump):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(dump)


RELEASES = [Release(folder) for folder in sorted(FIXTURES.glob("[0-9]*"))]
