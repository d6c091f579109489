"""Runs callables periodically, under a file lock, in a killable worker process or on a Ray cluster."""
