"""The public API, which only delegates. The web layer is imported on use, since FastAPI is slow to load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hitl.core.errors import translate_errors
from hitl.core.paths import PathLike
from hitl.governance.health_checks import run_health_checks
from hitl.pipeline.state import set_paused, set_pinned
from hitl.reporting.status import get_status, list_models
from hitl.schemas import results
from hitl.schemas.audit import AuditLogEntry
from hitl.schemas.diagnostics import WeaknessReport
from hitl.services import datasets, exports, governance, models, rounds, scanning, workspaces
from hitl.services.profiles import ProfileService
from hitl.services.raters import RaterService
from hitl.taxonomy import Taxonomy

if TYPE_CHECKING:
    from hitl.pipeline.daemon import PipelineDaemon
    from hitl.web.server import ServerHandle


class Workspace:
    """A directory with a project's settings, labels and models. Errors that the caller can fix raise `HitlError`.

    Args:
        folder: An existing workspace. Its database is migrated if an older release made it.
    """

    @translate_errors()
    def __init__(self, folder: PathLike) -> None:
        self.context = workspaces.open_workspace(folder)

    @classmethod
    @translate_errors()
    def init(cls, folder: PathLike, taxonomy: PathLike | Taxonomy = "gdpr24") -> Self:
        """Creates a workspace, and returns it.

        Args:
            folder: A new or empty directory.
            taxonomy: "gdpr24", "vispr68", a TOML file or a COCO file.
        """
        workspaces.create_workspace(folder, taxonomy)
        return cls(folder)

    @classmethod
    @translate_errors()
    def open_or_init(cls, folder: PathLike, *paths: PathLike) -> Self:
        """Returns the workspace in `folder`, which is created if there is none.

        Args:
            folder: The workspace's directory.
            *paths: Inputs, not added yet. A new workspace gets a label file's own categories, or else gdpr24.
        """
        workspaces.ensure_workspace(folder, paths)
        return cls(folder)

    @classmethod
    @contextmanager
    def temporary(cls, model: PathLike | None = None) -> Iterator[Self]:
        """Yields a workspace for scanning and redaction, which is deleted after the `with` block.

        Args:
            model: An exported model's directory. By default, gdpr24's prompts are used zero-shot.
        """
        with translate_errors(), workspaces.open_temporary_workspace(model) as context:
            workspace = cls.__new__(cls)
            workspace.context = context
            yield workspace

    @classmethod
    @translate_errors()
    def restore(cls, file: PathLike, folder: PathLike, *, erased: PathLike | None = None) -> Self:
        """Returns a new workspace made from a backup, without what has been erased since.

        Args:
            file: The backup.
            folder: A new or empty directory.
            erased: The lost workspace's `erased` directory, if that workspace was on another machine.
        """
        governance.restore_workspace(file, folder, erased)
        return cls(folder)

    @property
    def profiles(self) -> ProfileService:
        """The privacy profiles, with a method for each command of `hitl profiles`."""
        return ProfileService(self.context)

    @property
    def raters(self) -> RaterService:
        """The raters, with a method for each command of `hitl raters`."""
        return RaterService(self.context)

    @translate_errors()
    def add(self, *paths: PathLike, skip_missing: bool = False) -> results.AddResult:
        """Imports images and labels, and encodes the new images. It is idempotent.

        Args:
            *paths: Images, directories and label files.
            skip_missing: Import a label file even if some of its images do not exist.

        Returns:
            The counts of added, duplicate and labeled images, and the rejected files.
        """
        return datasets.add_paths(self.context, paths, skip_missing)

    @translate_errors()
    def relocate(self, old_directory: PathLike, new_directory: PathLike) -> results.RelocationResult:
        """Updates the stored paths after a directory has moved.

        Args:
            old_directory: Where the images were when they were added.
            new_directory: Where the files with the same images are now.

        Returns:
            The number of updated paths, and the paths whose image is not at the new location.
        """
        return datasets.relocate_directory(self.context, old_directory, new_directory)

    @translate_errors()
    def train(
        self, recipe: str = "patch", *, backbone: str | None = None, size: int | None = None, seed: int | None = None
    ) -> results.TrainingResult:
        """Fits a model on the pool's labels, and promotes it if it passes the comparison with the active one.

        Args:
            recipe: "patch", "finetune", "svm", "cnn", or a plug-in.
            backbone: For svm and cnn: a timm name, or torchvision/NAME.
            size: The backbone's input size, in pixels.
            seed: The random seed. With one, a model is fitted even if there are no new labels.

        Returns:
            The model's id, the promotion decision and the test metrics.
        """
        return models.train_model(self.context, recipe, backbone, size, seed)

    @translate_errors()
    def adopt(self, source: str) -> results.TrainingResult:
        """Activates an external torch model, which stays frozen, and returns its id and test metrics.

        Args:
            source: FILE.py:FUNCTION. The function returns the module, its preprocessing and its attribute names.
        """
        return models.adopt_model(self.context, source)

    @translate_errors()
    def models(self) -> list[results.ModelInfo]:
        """Returns every fitted model, the oldest first."""
        return list_models(self.context)

    @translate_errors()
    def figures(self, model: int) -> results.EvaluationMetrics:
        """Returns the metrics of the model with the id `model`, on the current test labels."""
        return models.evaluate_model(self.context, model)

    @translate_errors()
    def use(self, model: int) -> results.TrainingResult:
        """Activates the model with the id `model`, even if it was not promoted, and returns its test metrics."""
        return models.activate_model(self.context, model)

    @translate_errors()
    def roll_back(self) -> results.TrainingResult:
        """Activates the promoted model before the active one, and returns its id and test metrics."""
        return models.roll_back_model(self.context)

    @translate_errors()
    def weaknesses(self) -> WeaknessReport:
        """Returns each attribute's verdict, the causes of its errors, and the inter-rater agreement."""
        return models.get_weakness_report(self.context)

    @translate_errors()
    def round(self) -> results.RoundStatus:
        """Collects annotations, retrains if there are new labels, refills the queues, and returns the summary."""
        return rounds.run_round(self.context)

    @contextmanager
    def up(
        self, *paths: PathLike, on_round: Callable[[results.RoundStatus], None] = lambda _: None
    ) -> Iterator[PipelineDaemon]:
        """Runs the pipeline in the background for the duration of the `with` block.

        Args:
            *paths: Images, directories and label files to add.
            on_round: Called after each round. It may call any method but `round`.

        Yields:
            The daemon, whose `desk.client.url` is the address of Label Studio.
        """
        with translate_errors(), rounds.run_daemon(self.context, paths, on_round) as daemon:
            yield daemon

    @translate_errors()
    def select(self, count: int) -> list[results.SelectedImage]:
        """Returns the next `count` images that would be selected for a quick check. It creates no task."""
        return rounds.preview_next_batch(self.context, count)

    def simulate(
        self,
        labels: PathLike,
        *,
        ways: Sequence[str] = ("hitl", "random"),
        crowd: str = "perfect",
        images: int | Sequence[int] = 300,
        seeds: int = 3,
        known: int = 0,
    ) -> Iterator[results.LearningCurve]:
        """Yields a learning curve for each policy and seed, with this workspace's settings and none of its labels.

        Args:
            labels: The ground truth. An empty workspace imports its images; any other must have them, and is unchanged.
            ways: The labeling policies: "hitl", "random" or "thesis".
            crowd: The simulated raters: "perfect" or "reference".
            images: How many pool images to label, or each count at which to retrain and evaluate.
            seeds: The number of runs for each policy.
            known: The number of pool images that start with their labels.
        """
        with translate_errors():
            yield from rounds.simulate_rounds(
                self.context,
                labels,
                policies=ways,
                crowd=crowd,
                image_counts=images,
                seed_count=seeds,
                known_image_count=known,
            )

    @translate_errors()
    def status(self) -> results.Status:
        """Returns the counts, the queues, the pipeline's state and each attribute's metrics."""
        return get_status(self.context)

    @translate_errors()
    def pause(self, paused: bool = True) -> None:
        """Pauses `up`, which then collects annotations and starts no round. `paused=False` resumes it."""
        set_paused(self.context, paused)

    @translate_errors()
    def pin(self, attribute: str, pinned: bool = True) -> None:
        """Gives most of each batch to `attribute` and the other pinned ones. `pinned=False` unpins it."""
        set_pinned(self.context, attribute, pinned)

    def scan(
        self, *paths: PathLike, profile: PathLike = "default", risk: str = "ap_pr"
    ) -> Iterator[results.ScanResult | results.ImageError]:
        """Yields each image's scores, regions and privacy risk, or its error, in input order. It stores nothing.

        Args:
            *paths: Images and directories.
            profile: A stored privacy profile's name, or a file.
            risk: The risk method: "ap_pr" or "pr_cnn".
        """
        with translate_errors():
            yield from scanning.scan_images(self.context, paths, profile, risk)

    def redact(
        self,
        *paths: PathLike,
        out: PathLike,
        profile: PathLike = "default",
        attributes: Sequence[str] = (),
        style: str = "black",
    ) -> Iterator[results.RedactionResult | results.ImageError]:
        """Writes redacted copies, and yields each one's covered regions and residual findings, or its error.

        Args:
            *paths: Images and directories.
            out: The output directory.
            profile: A stored privacy profile's name, or a file.
            attributes: What to cover. By default, every attribute that the profile rates 3 or more.
            style: "black" or "pixelate".
        """
        with translate_errors():
            yield from scanning.redact_images(self.context, paths, out, profile, attributes, style)

    @translate_errors()
    def explain(
        self, *paths: PathLike, out: PathLike, attribute: str | None = None, method: str | None = None
    ) -> list[results.SaliencyResult | results.ImageError]:
        """Writes saliency maps, each as an overlay and a raw array, and returns their paths.

        Args:
            *paths: Images and directories.
            out: The output directory.
            attribute: The attribute to map. By default, each one whose score reaches `saliency.threshold`.
            method: The attribution method. By default, `saliency.method`.
        """
        return scanning.explain_images(self.context, paths, out, attribute, method)

    @translate_errors()
    def export(self, format: str, out: PathLike, *, include_missing: bool = False) -> results.ExportResult:
        """Exports data or the model, and returns the output's path and row count.

        Args:
            format: "coco" or "csv" for the labels, "votes", "scores" or "model".
            out: The output file or, for a model, the output directory.
            include_missing: Also write the images whose file is missing or changed, named by their hash.
        """
        return exports.export_data(self.context, format, out, include_missing)

    @translate_errors()
    def report(self, out: PathLike, *, images: bool = False, names: bool = False) -> results.ExportResult:
        """Writes the findings as one HTML file, and returns its path and attribute count.

        Args:
            out: The output file.
            images: Include examples of errors, with their saliency maps.
            names: Include raters' names and remarks.
        """
        from hitl.web.report import write_report

        return write_report(self.context, exports.prepare_output_path(self.context, out), images, names)

    @contextmanager
    def dashboard(self, label_studio: str | None = None) -> Iterator[ServerHandle]:
        """Serves the dashboard for the duration of the `with` block.

        Args:
            label_studio: A Label Studio URL for the dashboard to link to.

        Yields:
            The server, with its `url` and its password as `secret`.
        """
        from hitl.web.dashboard import serve_dashboard

        with translate_errors(), serve_dashboard(self.context, label_studio) as server:
            yield server

    @contextmanager
    def serve(
        self, host: str = "127.0.0.1", port: int = 0, *, token: str = "", profile: PathLike = "default"
    ) -> Iterator[ServerHandle]:
        """Scans and redacts uploads over HTTP for the duration of the `with` block.

        Args:
            host: The address to listen on.
            port: The port. 0 takes a free one.
            token: The bearer token. By default, a new one.
            profile: The privacy profile for requests that name none.

        Yields:
            The server, with its `url` and its token as `secret`.
        """
        from hitl.web.inference_api import serve_inference

        with translate_errors(), serve_inference(self.context, host, port, token, str(profile)) as server:
            yield server

    @translate_errors()
    def forget(
        self, *names: PathLike, raters: Sequence[str] = (), everywhere: bool = False, dry_run: bool = False
    ) -> results.ErasureResult:
        """Erases images and raters. It also erases expired images, and finishes an interrupted erasure.

        Args:
            *names: Images, directories, content hashes, or .txt lists of those.
            raters: The names of raters to erase with their annotations.
            everywhere: Also erase images that have moved from a named path, or have a copy outside a named directory.
            dry_run: Only report what would be erased.

        Returns:
            The receipt, the retired models, and the earlier copies that the caller has to delete.
        """
        return governance.erase_data(self.context, names, raters, everywhere=everywhere, dry_run=dry_run)

    @translate_errors()
    def backup(self, out: PathLike, *, features: bool = False) -> Path:
        """Writes the workspace into one ZIP file, and returns its absolute path.

        Args:
            out: The output file.
            features: Include the feature cache, which is large and can be rebuilt from the images.
        """
        return governance.write_backup(self.context, out, features)

    @translate_errors()
    def doctor(self) -> list[results.HealthCheck]:
        """Checks the set-up and the store, and returns each check's result."""
        return run_health_checks(self.context)

    @translate_errors()
    def access_log(self) -> list[AuditLogEntry]:
        """Returns the audit log: who was shown which image, and what was exported."""
        return governance.list_audit_log(self.context)
