pytest_plugins = ["tests.scheduling", "tests.live", "tests.offline", "tests.world", "tests.api", "tests.demo"]
