"""Trains models, and decides which one is active."""
