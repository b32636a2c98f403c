from datetime import UTC, datetime, timedelta


class SimulatedClock:
    """Starts at the real time, so that the API server accepts tokens that expire by it."""

    def __init__(self):
        self.now = datetime.now(UTC)

    def __call__(self):
        return self.now

    def seconds(self):
        return self.now.timestamp()

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)
