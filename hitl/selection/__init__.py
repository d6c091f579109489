"""Selects the tasks of each round."""
