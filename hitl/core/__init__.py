"""Errors, paths, progress display and plug-in loading, which every layer may use."""
