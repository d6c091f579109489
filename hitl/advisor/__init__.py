"""Privacy risk, identifiability and redaction of images, for a privacy profile."""
