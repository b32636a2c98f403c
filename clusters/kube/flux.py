"""Waiting for a Flux HelmRelease, for hosters who deliver VMs that way."""

import time
from typing import Any

import msgspec

from clusters.kube import Kube, KubeError, NotFound, Resource
from clusters.objects import Json

HELM_RELEASES = Resource("helm.toolkit.fluxcd.io/v2", "helmreleases")
POLL_SECONDS = 0.5


class ReleaseFailed(Exception):
    pass


class _Condition(msgspec.Struct, rename="camel"):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None


class _Status(msgspec.Struct, rename="camel"):
    observed_generation: int | None = None
    conditions: list[_Condition] = []
    history: Any = None
    install_failures: int = 0
    last_attempted_generation: int | None = None


class _Metadata(msgspec.Struct):
    generation: int


class _Strategy(msgspec.Struct):
    name: str = ""


class _Install(msgspec.Struct):
    strategy: _Strategy = msgspec.field(default_factory=_Strategy)


class _Spec(msgspec.Struct):
    install: _Install = msgspec.field(default_factory=_Install)


class _Release(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def wait(api: Kube, namespace: str, name: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            waiting_for = judge(api.find(HELM_RELEASES, name, namespace))
        except NotFound:
            # Flux's kinds may be installed after we start.
            waiting_for = judge(None)
        except KubeError as error:
            raise ReleaseFailed(f"It can't be read: {error}") from None
        if not waiting_for:
            return
        if time.monotonic() >= deadline:
            raise ReleaseFailed(f"Timed out after {timeout:g} s: {waiting_for}")
        time.sleep(POLL_SECONDS)


def judge(obj: Json | None) -> str:
    """What is still awaited, or nothing once the release is good. Raises when it won't become so."""
    if obj is None:
        return "it doesn't exist yet."
    try:
        release = msgspec.convert(obj, _Release)
    except msgspec.ValidationError as error:
        raise ReleaseFailed(f"It is malformed: {error}") from None
    status, generation = release.status, release.metadata.generation
    current = {
        condition.type: condition
        for condition in status.conditions
        if (condition.observed_generation or status.observed_generation) == generation
    }
    for condition in current.values():
        if (condition.type, condition.status) == ("Stalled", "True"):
            raise ReleaseFailed(f"It is stalled: {condition.message or condition.reason}")
        if condition.reason == "InstallFailed":
            raise ReleaseFailed(f"Its install failed: {condition.message}")
    if status.install_failures and status.last_attempted_generation == generation:
        raise ReleaseFailed("Its install failed.")
    ready = current.get("Ready")
    if ready is None or status.observed_generation not in (None, generation):
        return f"it hasn't reported on generation {generation} yet."
    if ready.status != "True":
        return f"it isn't Ready: {ready.message or ready.reason}"
    if not (strategy := release.spec.install.strategy.name):
        raise ReleaseFailed(
            "Its install strategy is not set. Set spec.install.strategy.name to RetryOnFailure, even if "
            "helm-controller's DefaultToRetryOnFailure makes that the default: a HelmRelease doesn't show that gate."
        )
    if strategy != "RetryOnFailure":
        raise ReleaseFailed(f"Its install strategy is {strategy}, not RetryOnFailure.")
    _check_history(status.history)
    return ""


def _check_history(history: Any) -> None:
    if not (isinstance(history, list) and history):
        raise ReleaseFailed("It is Ready, but its history is not a list with at least one entry.")
    for entry in history:
        outcome = entry.get("status") if isinstance(entry, dict) else None
        if not (isinstance(outcome, str) and outcome):
            raise ReleaseFailed("An entry of its history has no status.")
        if outcome in ("failed", "uninstalled"):
            raise ReleaseFailed(f"Its history holds a release that is {outcome}.")
