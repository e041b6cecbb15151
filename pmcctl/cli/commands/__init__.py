"""One module for each command. Each has `parser()`, and `run(options)` for its exit status."""
