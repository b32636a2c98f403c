pytest_plugins = ["tests.live"]
