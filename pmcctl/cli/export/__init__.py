"""`pmcctl export prometheus`: source reads the daemon, families names it, server serves it."""
