"""`pmcctl plot`: gather makes a Chart of history, and terminal or picture draws it."""
