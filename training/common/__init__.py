"""Types, errors and utilities that the other training packages share."""
