"""Every operation, field, command, flag, setting and task is still there, and needs no more than it did."""

import pytest

from tests.compatibility import probes
from tests.compatibility.comparing import broken_calls, broken_command, in_each, lost
from tests.compatibility.openapi import broken_operations


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The environment of a user who has set nothing."""
    return {"HOME": str(tmp_path_factory.mktemp("home"))}


@pytest.fixture(scope="module")
def today(bare):
    return probes.ask("surface", env=bare)


@pytest.fixture(scope="module")
def then(any_release):
    return any_release.surface("code")


def test_every_operation_takes_and_gives_what_it_did(any_release, today):
    assert broken_operations(any_release.surface("openapi"), today["openapi"]) == []


def test_every_command_takes_its_old_flags_and_arguments(then, today):
    assert in_each(then["commands"], today["commands"], broken_command) == []


def test_every_setting_is_read_as_it_was_and_has_its_old_default(any_release, bare):
    settings = any_release.surface("settings")

    assert lost(settings, probes.ask("settings", settings, env=bare)) == []


def test_every_task_keeps_its_name_arguments_and_queue(then, today):
    def broken(old, new):
        # Messages that a release left in Redis carry their arguments by position.
        sent = [[name, "positional_only", *default] for name, _, *default in old["parameters"]]
        return [
            *broken_calls(sent, new["parameters"]),
            *lost(old["queue"], new["queue"], "queue"),
        ]

    assert in_each(then["tasks"], today["tasks"], broken) == []


def test_every_page_keeps_its_path_and_url_name(then, today):
    def renamed(old, new):
        return lost(old, new, "its name") if old else []

    assert in_each(then["urls"], today["urls"], renamed) == []


def test_every_annotation_label_and_gate_is_still_known(then, today):
    assert set(then["cluster names"]) - set(today["cluster names"]) == set()


def test_every_model_keeps_its_fields_and_requires_no_more(then, today):
    def broken(old, new):
        yield from (f"{name} is gone" for name in old if name not in new)
        yield from (f"{name} is now required" for name in new if new[name] == "required" != old.get(name))

    assert in_each(then["fields"], today["fields"], broken) == []


def test_no_released_migration_was_edited(then, today):
    assert lost(then["migrations"], today["migrations"]) == []
