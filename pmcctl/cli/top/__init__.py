"""`pmcctl top`: a follower keeps the board up to date, and the app draws it with view and heat."""
