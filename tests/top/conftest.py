from tests.sim.conftest import make_rig  # noqa: F401
