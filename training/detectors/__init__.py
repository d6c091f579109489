"""Object detectors that provide the boxes for redaction."""
