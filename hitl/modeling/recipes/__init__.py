"""Recipes: the ways to build a model and fit its head."""
