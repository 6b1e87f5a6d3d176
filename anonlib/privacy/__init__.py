"""Keys, noise mechanisms and the budget ledger."""
