"""The rules that are held against every sample, whatever is broken at the time."""

from benchmarks.soak.checker import (
    bookings,
    budgets,
    capacity,
    continuity,
    groups,
    incidents,
    neighbours,
    spot,
    statements,
    vms,
    webhooks,
)
from benchmarks.soak.checker.history import History, Lasting, Rule, after_a_grace
from benchmarks.soak.checker.reading import Sample
from benchmarks.soak.checker.violations import Violation
from benchmarks.soak.diary import Diary

# For the default worker's jobs, which a paused worker keeps for 16 s, and of which one runs every 30 s.
JOB_SECONDS = 90


class Promises:
    """Takes the samples in order."""

    def __init__(self, diary: Diary) -> None:
        self._history = History(diary)
        self._rules: list[Rule] = [
            capacity.holds_have_their_gpus,
            capacity.no_gpu_is_given_twice,
            capacity.holds_are_not_overfilled,
            capacity.pods_have_their_own_cards,
            capacity.quotas_hold,
            continuity.orders_are_kept,
            continuity.RunningPodsHaveDevices(),
            continuity.waits_say_why,
            continuity.cloud_resources_have_machines,
            continuity.only_troubled_nodes_lose_devices,
            continuity.WorkGoesOn(),
            Lasting(bookings.start_on_time, passes=3, seconds=0),
            bookings.keep_their_nodes,
            bookings.are_whole_or_warned_of,
            Lasting(bookings.are_cleared, seconds=8),
            Lasting(neighbours.the_bystander_starts, passes=20, seconds=20),
            Lasting(neighbours.passes_go_on, passes=0, seconds=120),
            groups.ArePlacedWhole(),
            Lasting(groups.are_let_through_whole, seconds=8),
            Lasting(spot.stays_off_unlent_holds, seconds=8),
            Lasting(spot.victims_are_deleted, seconds=8),
            spot.victims_get_their_notice,
            vms.kept_ones_keep_their_gpus,
            Lasting(vms.do_as_they_are_asked, passes=30, seconds=JOB_SECONDS),
            # The lost grace, on a clock that steps back as far as any does.
            after_a_grace(incidents.are_opened, seconds=11),
            budgets.block_orders,
            Lasting(budgets.stop_work, passes=30, seconds=JOB_SECONDS),
            statements.never_change,
            webhooks.AreSignedAndPrivate(),
        ]

    def check(self, sample: Sample) -> list[Violation]:
        self._history.add(sample)
        return [violation for rule in self._rules for violation in rule(self._history)]
