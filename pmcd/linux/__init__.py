"""What Linux says of the machine and its tasks, apart from perf_event."""
