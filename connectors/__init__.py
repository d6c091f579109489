"""Adapters that turn image files, label files and Label Studio data into plain typed records."""
