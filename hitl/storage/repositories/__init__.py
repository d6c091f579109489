"""Queries and updates, as functions of an open session."""
