from datetime import UTC, datetime, timedelta


class SimulatedClock:
    """Starts ahead of the real time, so that whatever a service makes due now is due by it too."""

    def __init__(self):
        self.now = datetime.now(UTC) + timedelta(hours=1)

    def __call__(self):
        return self.now

    def seconds(self):
        return self.now.timestamp()

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)
