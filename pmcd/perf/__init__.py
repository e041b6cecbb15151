"""perf_event descriptors and groups, systemd's store of them, and handles on the C loop."""
