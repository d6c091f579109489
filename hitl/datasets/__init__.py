"""Ingests images and label files, and tracks the files that hold each image."""
