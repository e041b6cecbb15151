"""The messages between the daemon and its clients, with no I/O. See docs/protocol.md.

pmcctl imports this on every run, so it loads as little as it can.
"""
