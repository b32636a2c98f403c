pytest_plugins = [
    "tests.scheduling",
    "tests.live",
    "tests.databases",
    "tests.offline",
    "tests.properties",
    "tests.world",
    "tests.dra_world",
    "tests.spot",
    "tests.api",
    "tests.demo",
]
# Only `./run test --machine` runs these.
collect_ignore = ["machine"]
