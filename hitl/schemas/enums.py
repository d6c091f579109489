"""Enumerations whose values are stored or appear in JSON. A value never changes with its Python name."""

from enum import StrEnum


class Split(StrEnum):
    POOL = "pool"
    TEST = "test"


class TaskPurpose(StrEnum):
    LABEL = "label"
    TEST = "test"
    GOLD = "check"  # its labels are known, and it tests the rater
    TRAINING = "training"
    STUDY = "study"


class RoundStage(StrEnum):
    """In order of execution."""

    AGGREGATE = "weigh"
    TRAIN = "train"
    SCORE = "score"
    DIAGNOSE = "inspect"
    SELECT = "choose"
    GENERATE_SALIENCY = "explain"
    DONE = "done"


class UpgradeStage(StrEnum):
    """The stages of an encoder upgrade, in order of execution."""

    FINETUNE = "tune"
    ENCODE = "encode"
    EVALUATE = "judge"
    REBUILD = "rebuild"
    DONE = "done"
