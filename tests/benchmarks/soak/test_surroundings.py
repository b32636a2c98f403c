"""The means by which faults strike, and the signs that they look for."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import meters
from benchmarks.soak import clocks
from benchmarks.soak.checker import usage
from benchmarks.soak.diary import Diary
from benchmarks.soak.surroundings.full_disks import unable_to_write
from benchmarks.soak.surroundings.serve_kills import kill_and_find_orphans
from controlplane.processes.process import Process
from tests.live import wait_for

# The child answers each line with the result of a write to a file.
WRITER = """
import os, sys
if os.fork():
    os.wait()
for line in sys.stdin:
    try:
        print(os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), b"x"), flush=True)
    except OSError as error:
        print(error.strerror, flush=True)
"""


def test_a_childs_writes_fail_while_the_disk_is_full_and_work_afterwards(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "file"]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:

        def write():
            print(file=writer.stdin, flush=True)
            return writer.stdout.readline().strip()

        before = write()
        with unable_to_write(SimpleNamespace(name="writer", pid=writer.pid, popen_options={})):
            during = write()

        assert (before, during, write()) == ("1", "File too large", "1")


def test_a_process_reads_the_wrong_time_until_its_clock_is_set_right(tmp_path):
    command = [sys.executable, "-c", "import time; time.sleep(120)"]
    process = Process("sleeper", command, os.environ | clocks.environment(tmp_path))
    process.start()
    try:
        for error in (3600, -3600, 0):
            clocks.set_errors(tmp_path, {process.pid: error})

            wait_for(lambda error=error: abs(clocks.measured_error(tmp_path, process.pid) - error) < 60)
    finally:
        process.kill()


def test_a_child_that_outlives_its_parent_is_named_and_killed():
    parent = Process("parent", ["/bin/sh", "-c", "sleep 120 & wait"])
    parent.start()
    # A process has its new name a moment before its command can be read.
    wait_for(lambda: "sleep\x00120\x00" in meters._family_files(parent.pid, "cmdline"))

    assert kill_and_find_orphans(parent, seconds=0) == (["sleep 120"], ["sleep 120"])


def record(start, end):
    hold = {"tenant": "ada", "device_id": 1, "device": "hold-1", "kind": "held", "count": 2}
    return hold | {"occupant_id": None, "workload": "", "estimated": False, "start": start, "end": end}


@pytest.mark.parametrize(
    ("wrong_clocks", "end", "is_noticed"),
    [
        ([], 1027, True),
        ([(1018, 1025, 8)], 1027, False),
        ([(1018, 1025, 8)], 1035, True),
        ([(990, 1000, 8)], 1027, True),
    ],
)
def test_a_bill_may_be_off_only_by_as_much_as_a_clock_was_and_only_then(wrong_clocks, end, is_noticed):
    item, diary = ("ada", "hold-1"), Diary(wrong_clocks=wrong_clocks)
    moments = [usage.Moment(at) for at in range(1000, 1040)]
    for moment in moments[:20]:
        moment.least[item] = moment.most[item] = 2

    found = list(usage.audit([record(1000, end)], moments, diary.clock_error))

    assert bool(found) == is_noticed


def test_a_record_as_short_as_the_step_may_be_moved_whole():
    item, diary = ("ada", "hold-1"), Diary(wrong_clocks=[(1000, 1010, 8)])
    moments = [usage.Moment(at) for at in range(1000, 1030)]
    for moment in moments[1:9]:
        moment.least[item] = moment.most[item] = 2

    assert list(usage.audit([record(1009, 1017)], moments, diary.clock_error)) == []
    assert list(usage.audit([record(1009, 1017)], moments))
