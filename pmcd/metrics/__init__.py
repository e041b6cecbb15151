"""Sets of events, and the metrics that their counts give. See docs/metrics.md."""
