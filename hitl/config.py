"""A workspace's settings: `hitl.toml`, overridden by variables such as HITL_LABEL_STUDIO__TOKEN."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from connectors.errors import describe_validation_error
from hitl.core.errors import HitlError
from hitl.core.plugins import make_absolute_reference
from hitl.core.toml import read_toml

_IgnoreCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
SaliencyMethod = Literal["fast", "grad_cam", "integrated_gradients", "smoothgrad", "occlusion"]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class IntakeSettings(_Section):
    test_share: float = Field(default=0.2, ge=0, lt=1, description="Fraction of new images that go to the test split.")


class ModelSettings(_Section):
    encoder: str = Field(
        default="google/siglip2-base-patch16-256",
        description="A fixed-resolution SigLIP model: a hub name or a directory.",
    )
    finder: str = Field(default="google/owlvit-base-patch32", description="The OWL-ViT model of the region detector.")
    device: Annotated[str, _IgnoreCase] = Field(
        default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$", description="auto, cpu, cuda, cuda:N or mps."
    )
    precision: Annotated[Literal["auto", "float32", "bfloat16", "int8"], _IgnoreCase] = Field(
        default="auto", description="The encoder's precision: auto, float32, bfloat16 or int8."
    )
    memory_gb: float = Field(
        default=2.2, gt=0, description="Memory limit for training the head. Beyond it, labelled images are sampled."
    )
    rescored: int = Field(default=8000, ge=1, description="Unlabelled images that a new model scores within a round.")
    recall_target: float = Field(
        default=0.9, gt=0, lt=1, description="The recall that each attribute's threshold aims for."
    )


class ComponentSettings(_Section):
    """Each value is a built-in name, an entry point's name, or FILE.py:NAME relative to the workspace."""

    encoder: str = Field(default="siglip", description="The image encoder that loads `model.encoder`.")
    detector: str = Field(default="owlvit", description="The region detector, which receives `model.finder`.")
    recognizers: tuple[str, ...] = Field(default=(), description="Text recognizers to run besides the built-in ones.")
    dataset_formats: tuple[str, ...] = Field(
        default=(), description="Label file formats to try before the built-in ones."
    )


class FinetuneSettings(_Section):
    when: Annotated[Literal["gpu", "always", "never"], _IgnoreCase] = Field(
        default="gpu", description="When `up` fine-tunes the encoder: gpu, always or never."
    )
    after_images: int = Field(default=500, ge=20, description="Images with new labels that trigger fine-tuning.")
    scope: Annotated[Literal["last_blocks", "adapters", "all"], _IgnoreCase] = Field(
        default="last_blocks", description="The trainable parameters: last_blocks, adapters or all."
    )
    blocks: int = Field(default=3, ge=1, description="The number of blocks for last_blocks.")
    learning_rate: float = Field(
        default=1e-5, gt=0, description="The encoder's learning rate. A CNN uses ten times this."
    )
    batch_size: int = Field(default=32, ge=1, description="Images per step. A batch is split if memory runs out.")
    epochs: int = Field(default=8, ge=1, description="The maximum number of epochs.")
    patience: int = Field(default=2, ge=1, description="Early stopping: epochs without improvement.")


class SaliencySettings(_Section):
    threshold: float = Field(
        default=0.5, ge=0, le=1, description="The probability from which an attribute gets a saliency map."
    )
    method: Annotated[SaliencyMethod, _IgnoreCase] = Field(
        default="fast", description=f"The attribution method: {', '.join(get_args(SaliencyMethod))}."
    )


class QueueSettings(_Section):
    quick_check: int = Field(default=60, ge=0, description="Quick checks kept waiting. 0 turns a queue off.")
    relabelling: int = Field(default=20, ge=0, description="GDPR forms kept waiting, at most. Half are test images.")
    rating: int = Field(default=20, ge=0, description="Saliency maps kept waiting.")
    prefill: bool = Field(default=True, description="Whether GDPR forms on pool images start with the model's boxes.")


class SelectionSettings(_Section):
    strategy: str = Field(
        default="balanced",
        description="balanced, random, entropy, min_confidence, avg_confidence, max_score, avg_score, or a plug-in.",
    )
    priority: tuple[str, ...] = Field(default=(), description='Attributes that get most of each batch, as ["face"].')
    window: int = Field(
        default=100_000, ge=1, description="Pool images that a round selects from. A larger pool is rotated."
    )


class ConsensusSettings(_Section):
    rule: Annotated[Literal["weighted", "majority", "union"], _IgnoreCase] = Field(
        default="weighted", description="How votes are aggregated: weighted, majority or union."
    )
    min_answers: int = Field(default=1, ge=1, description="Answers collected for every task.")
    max_answers: int = Field(
        default=3, ge=1, description="A task that is uncertain after this many answers goes to review."
    )
    extra_answers: float = Field(
        default=0.35, ge=0, description="Extra answers for uncertain labels, as a mean per task."
    )


class BudgetSettings(_Section):
    answers: int = Field(default=0, ge=0, description="The maximum number of answers. 0 is no limit.")
    hours: float = Field(default=0, ge=0, description="The maximum hours of raters' work. 0 is no limit.")
    money: float = Field(default=0, ge=0, description="The maximum cost at per_hour and per_answer. 0 is no limit.")
    per_hour: float = Field(default=0, ge=0, description="The cost of an hour of a rater's work.")
    per_answer: float = Field(default=0, ge=0, description="The additional cost of an answer.")

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if self.money and not (self.per_hour or self.per_answer):
            raise ValueError("a budget in money needs per_hour or per_answer")
        return self


class RaterSettings(_Section):
    check_share: float = Field(
        default=0.1, ge=0, le=0.5, description="The maximum fraction of answers that are gold tasks."
    )
    fastest_seconds: float = Field(
        default=0.7, ge=0, description="A rater whose median time per task is lower is stopped."
    )
    public_url: str = Field(
        default="",
        pattern=r"^(https://[\w.-]+(:\d+)?/?)?$",
        description="Where raters on other machines reach the built-in server, as https://HOST:PORT.",
    )
    listen: str = Field(default="0.0.0.0", description="The address that the TLS listener binds to.")
    certificate: str = Field(default="", description="HOST's certificate chain, as a PEM file.")
    private_key: str = Field(default="", description="Its private key, as a PEM file.")

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.public_url and not (self.certificate and self.private_key):
            raise ValueError("public_url needs a certificate and a private_key")
        return self


class ScheduleSettings(_Section):
    retrain_after: int = Field(default=20, ge=1, description="Retrain once this many images have new labels.")
    quiet_seconds: float = Field(
        default=20, ge=0, description="Retrain on fewer new labels after this long without an answer."
    )
    time_limit_minutes: float = Field(
        default=60, gt=0, description="The timeout of a stage, which is then killed and retried."
    )


class StoreSettings(_Section):
    url: SecretStr = Field(default=SecretStr(""), description="postgresql://..., for a new or restored workspace.")
    features: str = Field(default="", pattern=r"^(s3://\S+)?$", description="s3://BUCKET/PREFIX for the feature cache.")
    local_gb: float = Field(default=20, ge=0.01, description="The size of the local copy of that cache.")

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        url = self.url.get_secret_value()
        if url and not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("url must start with postgresql://")
        return self


class ComputeSettings(_Section):
    ray: str = Field(
        default="", description="A Ray cluster, as HOST:PORT or auto, for encoding, saliency maps and fine-tuning."
    )


class PrivacySettings(_Section):
    keep_days: float = Field(
        default=0, ge=0, description="Retention: images are erased this many days after they were added. 0 is never."
    )
    special_traits: bool = Field(
        default=False, description="Whether to look for images that reveal race, religion, orientation or politics."
    )


class DashboardSettings(_Section):
    port: int = Field(default=8090, ge=0, le=65535, description="On loopback. If it is taken, a free one is used.")
    hosts: tuple[str, ...] = Field(default=(), description="Host names that your reverse proxy forwards.")


class LabelStudioSettings(_Section):
    port: int = Field(
        default=8080, ge=0, le=65535, description="The built-in server's port. If it is taken, a free one is used."
    )
    url: str = Field(
        default="", pattern=r"^(https?://\S+)?$", description="An existing server, in place of the built-in one."
    )
    token: SecretStr = Field(default=SecretStr(""), description="Its access token. Better: HITL_LABEL_STUDIO__TOKEN.")
    shared_folder: str = Field(
        default="",
        description="Its LOCAL_FILES_DOCUMENT_ROOT, as mounted here. Without one, images are embedded in the tasks.",
    )
    shared_folder_on_server: str = Field(default="", description="That directory's path on the server, if it differs.")
    all_cleared: bool = Field(default=False, description="Whether all its accounts may see sensitive images.")

    @model_validator(mode="after")
    def _check_shared_folder(self) -> Self:
        if self.shared_folder and not Path(self.shared_folder).is_absolute():
            raise ValueError("shared_folder must be an absolute path")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HITL_", env_nested_delimiter="__", frozen=True)

    intake: IntakeSettings = IntakeSettings()
    model: ModelSettings = ModelSettings()
    components: ComponentSettings = ComponentSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    saliency: SaliencySettings = SaliencySettings()
    queues: QueueSettings = QueueSettings()
    selection: SelectionSettings = SelectionSettings()
    consensus: ConsensusSettings = ConsensusSettings()
    budget: BudgetSettings = BudgetSettings()
    raters: RaterSettings = RaterSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    store: StoreSettings = StoreSettings()
    compute: ComputeSettings = ComputeSettings()
    privacy: PrivacySettings = PrivacySettings()
    dashboard: DashboardSettings = DashboardSettings()
    label_studio: LabelStudioSettings = LabelStudioSettings()

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:
        return sources["env_settings"], sources["init_settings"]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Reads `hitl.toml` and the environment. Plug-in file references come back with absolute paths."""
        try:
            settings = cls(**read_toml(path))
        except ValidationError as error:
            cause = describe_validation_error(error)
            raise HitlError(f"Invalid setting in {path} or a HITL_ variable: {cause}.") from None
        resolve = partial(make_absolute_reference, base_directory=path.parent)
        components = ComponentSettings(
            encoder=resolve(settings.components.encoder),
            detector=resolve(settings.components.detector),
            recognizers=tuple(map(resolve, settings.components.recognizers)),
            dataset_formats=tuple(map(resolve, settings.components.dataset_formats)),
        )
        selection = settings.selection.model_copy(update={"strategy": resolve(settings.selection.strategy)})
        return settings.model_copy(update={"components": components, "selection": selection})


def render_settings_template() -> str:
    """Returns a `hitl.toml` with every setting and its default, commented out."""
    lines = ["# Settings of this workspace. To change one, remove the # before it; then restart `hitl up`."]
    for section_name, section in Settings.model_fields.items():
        lines += ["", f"[{section_name}]"]
        for key, field in type(section.default).model_fields.items():
            lines += [f"## {field.description}", f"# {key} = {json.dumps(field.default, default=str)}"]
    return "\n".join(lines) + "\n"
