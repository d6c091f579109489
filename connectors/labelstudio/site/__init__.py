"""Modules that run in the built-in server's virtual environment, where hitl is not installed."""
