"""Reservations: commitments that start and end within seconds, and some without dates."""

from datetime import UTC, datetime, timedelta

from benchmarks.soak.market import BOOKABLE
from benchmarks.soak.people import Action, Habit
from controlplane.sandbox.kube import Json

MOST_LIVE = 2


class Bookings(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.book: 8, self.change: 2}

    def book(self) -> None:
        desk = self.desk
        if len(self._live()) >= MOST_LIVE:
            return
        wish: Json = {
            "nodes": desk.count(),
            "gpus_per_node": desk.count(),
            "lend": desk.happens(0.5),
        }
        if desk.happens(0.9):
            start = datetime.now(UTC) + timedelta(seconds=desk.chance.uniform(4, 20))
            end = start + timedelta(seconds=desk.chance.uniform(10, 20))
            wish |= {"starts_at": start.isoformat(), "ends_at": end.isoformat()}
        desk.api.post(
            "reservations", name=desk.fresh("booking-"), gpu_class=BOOKABLE, namespace=desk.name, **wish
        )

    def change(self) -> None:
        """Releases one without dates, or may extend one that has them."""
        desk, live = self.desk, self._live()
        if undated := [each for each in live if not each["ends_at"]]:
            desk.api.delete(f"reservations/{undated[0]['id']}")
        elif live and desk.happens(0.5):
            booking = desk.chance.choice(live)
            later = datetime.fromisoformat(booking["ends_at"]) + timedelta(seconds=5)
            desk.api.patch(f"reservations/{booking['id']}", ends_at=later.isoformat())

    def leave(self) -> None:
        """Only the hoster can cancel a commitment."""
        for booking in self._live():
            self.desk.stage.product.api.delete(f"reservations/{booking['id']}")

    def _live(self) -> list[Json]:
        found = self.desk.api.list("reservations")
        return [each for each in found if each["phase"] not in ("Ended", "Rejected")]
