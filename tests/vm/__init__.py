"""QEMU guests with real PMU drivers. See docs/testing-in-guests.md."""
