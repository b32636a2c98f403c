"""What can be broken: the ten promises, and the rules of the features that have no number."""

from typing import NamedTuple

PROMISES: dict[int | str, str] = {
    1: "A held GPU stays held, unless its owner lends it",
    2: "No GPU is given twice, and nothing is admitted past a quota",
    3: "Existing manifests keep working",
    4: "Every wait and refusal says why",
    5: "Every GPU-second is recorded once",
    6: "No paid cloud resource is forgotten",
    7: "Not knowing is never read as gone",
    8: "If gpuplane is down, running work goes on",
    9: "A confirmed reservation starts on time, or both sides are warned",
    10: "One tenant can't stop or slow another",
    "Groups": "A group starts whole or not at all",
    "Spot": "Reclaimed work gets its notice, and then goes",
    "VMs": "A VM does as it is asked, and leaves nothing behind",
    "Incidents": "A lasting fault has an incident, which is credited once",
    "Budgets": "A spent budget blocks or stops",
    "Statements": "A statement equals its month's usage, and never changes",
    "Webhooks": "Every event arrives, signed, and only at its own endpoints",
}


class Violation(NamedTuple):
    promise: int | str
    what: str
