"""Encoder outputs, their 4-bit quantization and their on-disk cache."""
