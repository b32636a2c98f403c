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
