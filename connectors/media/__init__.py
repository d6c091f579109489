"""Image decoding, encoding and metadata."""
