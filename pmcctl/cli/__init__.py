"""The `pmcctl` command. The library around it imports nothing from here."""
