"""One module per command. Each has a `run_<command>` function, which `cli.app` calls."""
