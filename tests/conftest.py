pytest_plugins = ["tests.live", "tests.offline", "tests.world", "tests.api", "tests.demo"]
