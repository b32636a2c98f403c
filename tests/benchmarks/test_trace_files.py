import pytest

from benchmarks import __main__ as command
from benchmarks import fleets
from benchmarks.fleets import Shape
from benchmarks.simulation import traces
from controlplane.processes.process import StartError

NODES = "sn,cpu_milli,memory_mib,gpu\na,64000,1024,8\nb,32000,512,2\n"


@pytest.fixture
def saved(tmp_path):
    def save(nodes):
        (tmp_path / fleets.TASK_FILE).write_text("name,cpu_milli,memory_mib,num_gpu\nt,1,1,1\nt,2,2,2\n")
        (tmp_path / fleets.NODE_FILE).write_bytes(nodes.encode())
        return tmp_path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + NODES.replace("\n", "\r\n"),
        NODES.replace(",", ";"),
        NODES.replace(",", "\t"),
        NODES.replace(",", ", ").replace("gpu", "GPU"),
        NODES.replace(",8", ",8.0") + "  \n,,,\n",
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_like_a_clean_one(saved, text):
    fleet = fleets.from_trace(saved(text))

    assert fleet.nodes == {"a": Shape(8, 64000, 1024), "b": Shape(2, 32000, 512)}
    assert len(fleet.tasks) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NODES + "Total,96000,1536,10\n", ("line 4", "sn")),
        (NODES.replace(",8", ",eight"), ("line 2", "gpu")),
        (NODES.replace("memory_mib", "memory"), ("missing", "memory_mib")),
        (NODES.replace("b,32", "a,32"), ("2 nodes are called a",)),
        ("My nodes\n" + NODES, ("first line names its columns",)),
        (NODES.splitlines()[0], ("no rows",)),
        ("", ("first line names its columns",)),
    ],
)
def test_a_bad_table_is_named_with_its_fault_and_the_benchmark_could_not_run(saved, capsys, text, words):
    assert command.main(["fill", "--trace", str(saved(text))]) == 2

    said = capsys.readouterr().err
    assert all(each in said for each in (fleets.NODE_FILE, *words)), said


@pytest.mark.parametrize("time", ["null", '"soon"', '"inf"', "-1"])
def test_a_fault_without_a_usable_time_is_named(tmp_path, time):
    event = f'{{"node_id": "a", "event_type": "fault_start", "event_time": {time}}}'
    (file := tmp_path / "faults.json").write_text(f"\ufeff[{event}]", "utf-8")

    with pytest.raises(StartError, match=r"faults.json: .*\[0\].event_time"):
        traces.faults_from_trace(file)
