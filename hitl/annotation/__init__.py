"""Exchanges tasks and annotations with Label Studio, and serves the pages that raters see."""
