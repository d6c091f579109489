"""Replays the pipeline against known labels, with simulated raters and no server."""
