"""Readers and writers of label files, rating tables and vote tables."""

from connectors.formats.base import Dataset, DatasetFormat, LabeledImage, PixelBox
from connectors.formats.detection import BUILT_IN_FORMATS, is_label_file, read_dataset

__all__ = ["BUILT_IN_FORMATS", "Dataset", "DatasetFormat", "LabeledImage", "PixelBox", "is_label_file", "read_dataset"]
