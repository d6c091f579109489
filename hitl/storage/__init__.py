"""The database and the erasure ledger. No other package writes SQL."""
