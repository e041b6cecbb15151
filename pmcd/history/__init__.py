"""The store: what outlives the daemon."""
