"""The Python names that a release offered import by their old paths, and take their old arguments."""

import runpy

import pytest

from tests.compatibility import probes
from tests.compatibility.comparing import broken_calls, in_each
from tests.compatibility.probes.names import FORMS


def broken(old, new):
    yield from broken_calls(old.get("parameters"), new.get("parameters"))
    yield from in_each(old.get("members", {}), new.get("members", {}), broken)
    for name in sorted({*new.get("left to subclasses", ())} - {*old.get("left to subclasses", ())}):
        yield f"a subclass must now define {name}"
    for name in sorted({*old.get("caught as", ())} - {*new.get("caught as", ())}):
        yield f"is no longer caught as {name}"


@pytest.mark.parametrize("form", FORMS)
def test_every_name_imports_in_a_fresh_interpreter_and_takes_its_old_arguments(any_release, form, tmp_path):
    then = any_release.surface("python")
    offered = {
        module: {name: list(each.get("members", ())) for name, each in names.items()}
        for module, names in then.items()
    }

    today = probes.ask("names", {"offered": offered, "form": form}, env={"HOME": str(tmp_path)})

    assert in_each(then, today, lambda old, new: in_each(old, new, broken)) == []


def test_a_program_written_against_the_release_prints_what_it_did(release, db, capsys):
    runpy.run_path(str(release.folder / "program.py"), run_name="__main__")

    assert capsys.readouterr().out == release.text("program.txt")
