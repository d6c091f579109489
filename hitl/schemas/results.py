"""Return types of the public API. Their field names are the commands' JSON keys, and must not change."""

from dataclasses import dataclass, field
from typing import Self

from hitl.schemas.advisor import Identifiability, RiskReason
from hitl.schemas.diagnostics import WeaknessReport


@dataclass(frozen=True)
class DataCopy:
    """An export, a report or a backup that may hold what was erased."""

    at: str
    kind: str
    path: str


@dataclass(frozen=True)
class RejectedFile:
    path: str
    reason: str


@dataclass
class AddResult:
    """`labelled` counts images whose labels changed. `overlaps` are files with a near-duplicate in the other split.

    `without_negatives` lists the imported attributes that no pool image is labelled absent for.
    """

    added: int = 0
    duplicates: int = 0
    labelled: int = 0
    rejected: list[RejectedFile] = field(default_factory=list)
    overlaps: list[str] = field(default_factory=list)
    without_negatives: list[str] = field(default_factory=list)

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class RelocationResult:
    """`missing` lists the stored paths whose image is not at the new location. They are unchanged."""

    relocated: int
    missing: list[str]


@dataclass(frozen=True)
class AttributeMetrics:
    """An attribute's metrics on test images. Precision and recall are taken at its threshold."""

    ap: float
    interval: tuple[float, float] | None  # for new images; needs ten positives
    split_interval: tuple[float, float] | None  # for the whole test split
    precision: float
    recall: float
    calibration_error: float


@dataclass(frozen=True)
class EvaluationMetrics:
    """Means over the attributes that have enough test labels, which are in `attributes`. `map` is C-MAP."""

    map: float | None
    precision: float | None
    recall: float | None
    calibration_error: float | None
    jaccard: float | None
    attributes: dict[str, AttributeMetrics]


@dataclass(frozen=True)
class TrainingResult:
    """`model` is the one just fitted or, with nothing new to fit, the current one. `figures` has its test metrics."""

    model: int
    promoted: bool
    verdict: str
    images: int
    map: float | None
    figures: EvaluationMetrics


@dataclass(frozen=True)
class ModelInfo:
    """`map` is its test mAP when it was made."""

    model: int
    current: bool
    recipe: str
    encoder: str
    images: int
    map: float | None
    verdict: str
    created_at: str
    retired: bool


@dataclass(frozen=True)
class Region:
    """`box` is x, y, width and height, in pixels of the upright image."""

    attribute: str
    box: list[int]
    score: float


@dataclass(frozen=True)
class ScanResult:
    """`risk` is a profile's, from 0.5 to 5. An empty `found` does not mean that the image is safe."""

    path: str
    scores: dict[str, float]
    found: list[str]
    regions: list[Region]
    risk: float
    reasons: list[RiskReason]
    identity: Identifiability
    personal_data: float | None  # None until raters have judged enough images either way


@dataclass(frozen=True)
class ResidualFinding:
    """An attribute that is still detected in a redacted copy, and why."""

    attribute: str
    probability: float
    why: str


@dataclass(frozen=True)
class RedactionResult:
    """`regions` were covered. `remaining` is what a scan of the copy finds."""

    path: str
    output: str
    regions: list[Region]
    remaining: list[ResidualFinding]
    metadata: list[str]  # the fields about a location or an owner that were dropped


@dataclass(frozen=True)
class ExportResult:
    """`rows` counts images, votes, or a model's attributes. `missing` counts images left out for lack of a file."""

    format: str
    path: str
    rows: int
    missing: int = 0


@dataclass(frozen=True)
class ErasureResult:
    """`copies` were made before, and are for you to delete. `tasks_left` are still on a server that did not answer.

    `paths` held the erased images, and `elsewhere` lists those of them that were not named. `kept` has the present
    paths of images that had moved away from a named path, and were not erased.
    """

    images: int
    receipt: str | None
    copies: list[DataCopy]
    retired_models: list[int]
    tasks_left: int = 0
    near_duplicates: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    dry_run: bool = False


@dataclass(frozen=True)
class HealthCheck:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class ImageError:
    path: str
    error: str


@dataclass(frozen=True)
class SaliencyResult:
    path: str
    attribute: str
    score: float
    overlay: str
    map: str


@dataclass(frozen=True)
class SelectedImage:
    path: str
    reason: str
    attributes: list[str]


@dataclass(frozen=True)
class AttributeStatus:
    """`present` and `absent` count pool labels. `ap` is measured on test images, given enough positives."""

    present: int
    absent: int
    test_present: int
    test_absent: int
    threshold: float | None = None
    advice: str | None = None
    verdict: str | None = None
    ap: float | None = None
    interval: tuple[float, float] | None = None
    split_interval: tuple[float, float] | None = None
    precision: float | None = None
    recall: float | None = None
    calibration_error: float | None = None


@dataclass(frozen=True)
class RoundStatus:
    """`answers` counts all usable answers up to this round. `ap` has the attributes that could be measured."""

    round: int
    model: int
    answers: int
    map: float | None
    ap: dict[str, float]
    chosen: dict[str, int]


@dataclass(frozen=True)
class QueueStatus:
    """`sensitive` counts the waiting and reopened tasks that only cleared raters get."""

    waiting: int
    reopened: int
    sensitive: int
    answered: int


@dataclass(frozen=True)
class BudgetUsage:
    """`answers_left` is what the budget still allows, if there is one."""

    answers: int
    hours: float
    money: float
    answers_left: int | None


@dataclass(frozen=True)
class LoopStatus:
    """The pipeline has been `doing` its current work for `seconds`.

    It is `stuck` past a quarter of the time limit. `failures` has the cause for each step that is being retried.
    """

    running: bool
    paused: bool
    doing: str | None
    seconds: int | None
    stuck: bool
    next: str
    failures: dict[str, str]
    pinned: list[str]


@dataclass(frozen=True)
class Status:
    images: int
    test_images: int
    labelled: int
    unread: int
    missing: int  # images whose files were found unavailable
    rejected: list[RejectedFile]
    round: int
    stage: str | None
    loop: LoopStatus
    model: int | None
    map: float | None
    answers: int
    unusable_answers: dict[str, int]
    spent: BudgetUsage
    queues: dict[str, QueueStatus]
    stopped_raters: dict[str, str]
    reported: list[str]
    calibration_error: float | None
    new_encoder: str | None  # the state of an encoder upgrade
    attributes: dict[str, AttributeStatus]
    personal_data: AttributeStatus
    rounds: list[RoundStatus]
    weaknesses: WeaknessReport


@dataclass(frozen=True)
class ConsensusLabel:
    """`label` is 1 if `probability` is above one half."""

    task: str
    label: int
    probability: float


@dataclass(frozen=True)
class RaterStatus:
    """`standing` is lead, invited, active, finished, or stopped for a `reason`. The rates are the consensus's."""

    name: str
    participant: str | None
    standing: str
    reason: str | None
    cleared: bool
    answers: int
    reports: int
    minutes: float
    pay: float
    hit_rate: float | None
    false_alarm_rate: float | None
    check_questions: int
    check_errors: int


@dataclass(frozen=True)
class Invitation:
    name: str
    link: str


@dataclass(frozen=True)
class CrowdLink:
    """For a study, `uncovered` has the attributes that a set lacks, by the set's number."""

    crowd: int
    link: str
    code: str
    places: int
    uncovered: dict[int, list[str]]


@dataclass(frozen=True)
class LearningCurvePoint:
    """A simulation so far. `images`, `answers` and `actions` are the pool's, and `map` is on the whole test split.

    `f1` is that of the accepted labels on all that was asked, and `majority_f1` what three votes on it would give.
    Each of `intervals` is an attribute's AP on the whole test split, its estimate, and the ends of its interval.
    """

    images: int
    answers: int
    actions: int
    test_images: int
    test_answers: int
    checks: int
    training: int
    all_actions: int
    reviews: int
    map: float | None
    rare_positives: int
    f1: float | None
    majority_f1: float | None
    intervals: list[tuple[float, float, float, float]]


@dataclass(frozen=True)
class SimulatedRater:
    habits: str
    answers: int
    stopped: str | None


@dataclass(frozen=True)
class LearningCurve:
    way: str
    seed: int
    points: list[LearningCurvePoint]
    raters: list[SimulatedRater]
