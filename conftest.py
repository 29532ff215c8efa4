pytest_plugins = ["nanproof.conformance.plugin.hooks"]
