"""The clocks of some or all of gpuplane's processes step away from the database's and the cluster's, and back."""

import random
import time
from math import inf

from benchmarks.soak import clocks
from benchmarks.soak.striking import Targets, confirm

# Past the lease and the lost grace, and within the attachment grace and the cloud's settling time.
STEP_SECONDS = (4, 8)


def step(targets: Targets, chance: random.Random) -> None:
    folder, roles = targets.stage.product.folder, targets.stage.product.roles
    chosen = roles if chance.random() < 0.4 else chance.sample(roles, chance.randint(1, len(roles) - 1))
    error = chance.choice([-1, 1]) * chance.uniform(*STEP_SECONDS)
    seconds, history = chance.uniform(4, 12), targets.diary.wrong_clocks

    def count_wrong_clocks() -> int:
        """Again and again, since another fault may start a process anew."""
        pids = [pid for process in chosen if (pid := process.pid)]
        clocks.set_errors(folder, dict.fromkeys(pids, error))
        return sum(abs(clocks.measured_error(folder, pid) - error) < 1 for pid in pids)

    def are_right() -> bool:
        """A process that is paused steps back only when it resumes."""
        return all(abs(clocks.measured_error(folder, pid)) < 1 for process in chosen if (pid := process.pid))

    with targets.holding("clocks"):
        clocks.forget_readings(folder)
        history.append((since := time.time(), inf, abs(error)))
        try:
            confirm(count_wrong_clocks, "a process to read the wrong time")
            most, deadline = 1, time.monotonic() + seconds
            while time.monotonic() < deadline:
                most = max(most, count_wrong_clocks())
                time.sleep(0.2)
        finally:
            clocks.set_errors(folder, {})
        confirm(are_right, "every clock to step back")
        history[-1] = (since, time.time(), abs(error))
    targets.struck[f"clocks {'ahead' if error > 0 else 'behind'}"] += most
