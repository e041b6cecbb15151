"""deploy/install and deploy/uninstall. They run on the system's python3, which may be 3.9."""
