"""`pmcctl diff`: two results side by side, and whether they really differ."""
