"""Writes labels, votes, scores and models out of a workspace."""
