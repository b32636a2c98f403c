from datetime import timedelta

import pytest

from gpus.allocation import devices, reminders
from tenants.models import Event
from tests.world import ACTOR, pod

HOUR, DAY = 3600, 86400


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(reserved_price_per_gpu_hour=1)
    world.node("n1", gpu, 8), world.node("n2", gpu, 8)
    return gpu


def after(world, seconds, reason):
    """How many such events there are by then."""
    world.wait(seconds)
    world.run_pass()
    reminders.remind(), reminders.remind()
    return Event.objects.filter(kind="gpu-device", reason=reason).count()


@pytest.mark.parametrize(("lasts", "notice"), [(5 * HOUR, HOUR), (8 * DAY, DAY)])
def test_a_hold_is_warned_of_its_expiry_once_and_again_after_an_extension(lasts, notice, world, gpu):
    hold = world.hold(gpu, expires_at=world.clock.now + timedelta(seconds=lasts))

    counts = [after(world, each, "ExpiresSoon") for each in (lasts - notice - 1, 2, 60)]
    devices.update(hold, {"expires_at": hold.expires_at + timedelta(seconds=lasts)}, actor=ACTOR)
    counts += [after(world, each, "ExpiresSoon") for each in (0, lasts)]

    assert counts == [0, 1, 1, 1, 2]


@pytest.mark.parametrize("sharing", [{}, {"for_namespace": "acme"}])
def test_a_hold_is_long_idle_once_for_each_stretch(sharing, world, gpu):
    hold = world.hold(gpu, **sharing)

    counts = [after(world, each, "LongIdle") for each in (DAY - 1, 2, DAY)]
    _, user = world.start(pod("train", {gpu: 1} if sharing else hold))
    counts.append(after(world, 2 * DAY, "LongIdle"))
    world.remove(user)
    counts += [after(world, each, "LongIdle") for each in (0, DAY - 5, 10)]

    assert counts == [0, 1, 1, 1, 1, 1, 2]


def test_an_idle_reservation_says_so_once_and_a_commitment_never(world, gpu):
    world.reserve(gpu, 2, 2), world.reserve(gpu, 2, 2, hours=(0, 24.5))

    assert (after(world, DAY + 1, "LongIdle"), after(world, 0, "ExpiresSoon")) == (1, 0)


def test_the_setting_turns_long_idle_off(world, gpu, settings):
    settings.GPUPLANE_LONG_IDLE_SECONDS = 0
    world.hold(gpu)

    assert after(world, 9 * DAY, "LongIdle") == 0
