"""From what a user types to what the kernel opens. `catalogue.Catalogue` is the way in."""
