"""The ways in which a stand-in cloud can be told to misbehave."""

import re
from typing import Literal

from msgspec import Struct

# `error` and `throttle` refuse the request. The other two carry it out and then spoil the answer.
Effect = Literal["error", "throttle", "lost_reply", "error_after"]


class Fault(Struct, forbid_unknown_fields=True):
    effect: Effect
    # Searched for in a description of the request, such as "POST /v2/droplets".
    request: str = ""
    times: int = 1
    skip: int = 0


class Faults(Struct, forbid_unknown_fields=True):
    requests: list[Fault] = []
    # For this long, a new resource is in no listing and can't be fetched.
    listing_lag_seconds: float = 0
    sold_out: bool = False
    never_start: bool = False
    never_join: bool = False
    no_gpus: bool = False
    token_lacks_vpc_read: bool = False

    def strike(self, request: str) -> Effect | None:
        for fault in self.requests:
            if not fault.times or not re.search(fault.request, request):
                continue
            if fault.skip:
                fault.skip -= 1
                continue
            fault.times -= 1
            return fault.effect
        return None
