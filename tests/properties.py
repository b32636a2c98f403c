"""How hard Hypothesis tries. By default its seed is fixed, and a failure is shown as it was found.

`--hypothesis-profile=thorough` tries many more examples, new ones each time, and shrinks a failure.
"""

from hypothesis import HealthCheck, Phase, settings

# Speed is for the benchmarks to judge. Examples share the `db` fixture, and each rolls its writes back.
untimed = settings(
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    database=None,
)
# Shrinking a history takes minutes.
settings.register_profile(
    "usual", untimed, max_examples=20, derandomize=True, phases=[Phase.explicit, Phase.generate]
)
settings.register_profile("brief", settings.get_profile("usual"), max_examples=5)
settings.register_profile("thorough", untimed, max_examples=500, derandomize=False)
settings.load_profile("usual")
