"""The temporary files of a fine-tuning run, which lie beside the encoder's weights file."""

from enum import StrEnum
from pathlib import Path

from hitl.core.paths import WorkspacePaths
from hitl.inference.model_spec import ModelSpec


class FinetuningFile(StrEnum):
    """Each value is a file name suffix."""

    INITIAL_STATE = "start"  # the initial head, the image ids and the validation mask
    CHECKPOINT = "checkpoint"
    HEAD = "head"  # the head that was trained with the encoder


def get_finetuning_path(paths: WorkspacePaths, spec: ModelSpec, file: FinetuningFile) -> Path:
    return paths.models_directory / f"{spec.finetuned_weights_file}.{file}"


def delete_finetuning_files(paths: WorkspacePaths, spec: ModelSpec) -> None:
    for file in FinetuningFile:
        get_finetuning_path(paths, spec, file).unlink(missing_ok=True)
