pytest_plugins = ["tests.live", "tests.api", "tests.demo"]
