pytest_plugins = ["tests.live", "tests.world", "tests.api", "tests.demo"]
