"""Metrics, calibration and statistical tests over NumPy arrays. Nothing here imports torch."""
