"""Encoders, the feature cache, heads, trainers and metrics, over arrays and torch modules."""
