"""Decides which events are on the PMU when. No sockets, clocks or descriptors."""
