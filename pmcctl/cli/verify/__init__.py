"""`pmcctl doctor --verify`: whether each portable alias moves as its name says, on this CPU."""
