"""The C loop. `loop.h` is its interface, and `build.py` compiles it."""
