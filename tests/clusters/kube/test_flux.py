from types import SimpleNamespace

import pytest

from clusters.kube import KubeError, flux


def condition(kind, status, reason="", generation=1):
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": reason,
        "observedGeneration": generation,
    }


def release(*conditions, generation=1, strategy="RetryOnFailure", **status):
    usual = {"observedGeneration": 1, "history": [{"status": "deployed"}, {"status": "superseded"}]}
    return {
        "metadata": {"generation": generation},
        "spec": {"install": {"strategy": {"name": strategy}}} if strategy else {},
        "status": usual | {"conditions": list(conditions or [condition("Ready", "True")])} | status,
    }


def wait(*answers, timeout=60):
    """Returns how many of the answers were left unread."""
    remaining = list(answers)

    def find(*_):
        if isinstance(answer := remaining.pop(0), Exception):
            raise answer
        return answer

    flux.wait(SimpleNamespace(find=find), "acme", "vm", timeout)
    return len(remaining)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(flux, "POLL_SECONDS", 0)


@pytest.mark.parametrize(
    "unfinished",
    [
        None,
        {"metadata": {"generation": 1}, "spec": {}},
        release(condition("Ready", "Unknown", "Progressing"), history=None),
        release(generation=2),
        release(condition("Ready", "True", generation=2), generation=2),
        release(condition("Stalled", "True"), condition("Ready", "False", "InstallFailed"), generation=2),
    ],
)
def test_it_keeps_waiting_while_the_release_is_absent_progressing_or_reporting_an_older_generation(
    unfinished,
):
    assert wait(unfinished, release()) == 0
    with pytest.raises(flux.ReleaseFailed, match="Timed out"):
        wait(unfinished, timeout=0)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (release(condition("Stalled", "True", "RetriesExceeded")), "stalled: RetriesExceeded"),
        (release(condition("Released", "False", "InstallFailed")), "install failed"),
        (release(installFailures=1, lastAttemptedGeneration=1), "install failed"),
        (release(strategy=None), r"not set\. Set spec\.install\.strategy\.name .* DefaultToRetryOnFailure"),
        (release(strategy="RemediateOnFailure"), "not RetryOnFailure"),
        (release(history=[]), "at least one entry"),
        (release(history={"status": "deployed"}), "at least one entry"),
        (release(history=[{"status": "deployed"}, {}]), "has no status"),
        (release(history=["deployed"]), "has no status"),
        (release(history=[{"status": "deployed"}, {"status": "failed"}]), "is failed"),
        (release(history=[{"status": "uninstalled"}]), "is uninstalled"),
        (release(conditions="Ready"), "malformed"),
        ({"metadata": {}}, "malformed"),
        (KubeError("forbidden", 403), "can't be read: forbidden"),
    ],
)
def test_a_bad_state_or_answer_ends_it_at_once_even_if_a_good_one_follows(answer, words):
    with pytest.raises(flux.ReleaseFailed, match=words):
        wait(answer, release())
