"""Erasure, retention, backups and health checks."""
