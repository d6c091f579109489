"""Encodes images, caches their features, and applies a stored model to them."""
