"""The socket: peer identity, limits and dispatch."""
