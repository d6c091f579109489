"""The commands. Each calls the public API and prints its result."""
