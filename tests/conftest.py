pytest_plugins = ["tests.live", "tests.demo"]
