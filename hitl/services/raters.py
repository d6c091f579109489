"""`Workspace.raters`. Its method and parameter names are public, and every change takes effect at once."""

from pathlib import Path

from connectors.io.files import write_atomically
from connectors.labelstudio.forms import TEAM_FORMS, Form
from hitl.context import WorkspaceContext
from hitl.core.errors import HitlError, translate_errors
from hitl.core.names import parse_choice
from hitl.core.paths import PathLike
from hitl.datasets.paths import canonicalize_path
from hitl.export.output_paths import check_output_path
from hitl.pipeline.commands import erase_expired
from hitl.raters.accounts import BANNED_BY_LEAD, ban_rater, create_invitation, get_rater_by_name, restore_rater
from hitl.raters.campaigns import PARTICIPANT_PARAMETER, RATERS_PER_STUDY_SET, create_campaign
from hitl.raters.csv_export import format_annotations_csv, format_raters_csv
from hitl.raters.links import build_page_url
from hitl.raters.statistics import list_rater_statuses
from hitl.schemas.results import CrowdLink, Invitation, RaterStatus
from hitl.selection.study import STUDY_SET_SIZE, plan_study
from hitl.storage.repositories.audit import record_export
from hitl.storage.repositories.source_files import get_source_file
from hitl.storage.tables import Campaign, Image, utc_now

_EXPORT_ACTION = "export raters"  # stored in the audit log
_PARTICIPANT_PLACEHOLDER = "{{%" + PARTICIPANT_PARAMETER + "%}}"  # which the platform substitutes


class RaterService:
    def __init__(self, context: WorkspaceContext) -> None:
        self._context = context

    @translate_errors()
    def list(self) -> list[RaterStatus]:
        with self._context.database.read_transaction() as session:
            return list_rater_statuses(session, self._context.settings.budget)

    @translate_errors()
    def invite(self, name: str, *, cleared: bool = False) -> Invitation:
        """Returns a single-use login link that expires after a week, for a new or an existing rater.

        Args:
            cleared: Whether the rater may be assigned sensitive images.
        """
        page_url = build_page_url(self._context, "join")
        with self._context.database.write_transaction() as session:
            token = create_invitation(session, name, can_view_sensitive=cleared)
        return Invitation(name.strip(), f"{page_url}/{token}")

    @translate_errors()
    def ban(self, name: str) -> None:
        """Denies the rater access, excludes their annotations, and reopens their tasks."""
        with self._context.database.write_transaction() as session:
            ban_rater(session, get_rater_by_name(session, name), BANNED_BY_LEAD)

    @translate_errors()
    def restore(self, name: str) -> None:
        """Reverses a ban, whether by the lead or by screening."""
        with self._context.database.write_transaction() as session:
            restore_rater(session, get_rater_by_name(session, name))

    @translate_errors()
    def clear(self, name: str, cleared: bool = True) -> None:
        """Grants or revokes the rater's clearance for sensitive images."""
        with self._context.database.write_transaction() as session:
            get_rater_by_name(session, name).can_view_sensitive = cleared

    @translate_errors()
    def release(self, path: PathLike) -> None:
        """Makes a reported image eligible for tasks again."""
        stored_path = canonicalize_path(Path(path).expanduser().absolute())
        with self._context.database.write_transaction() as session:
            source_file = get_source_file(session, stored_path)
            image = session.get(Image, source_file.image_id) if source_file and source_file.image_id else None
            if image is None or not image.reported:
                raise HitlError(f"{path} is not a reported image. `hitl status` lists those.")
            image.reported = False

    @translate_errors()
    def crowd(
        self,
        *,
        places: int,
        tasks: int = 30,
        form: str = "quick_check",
        pay: float = 0,
        code: str | None = None,
        cleared: bool = False,
        days: float = 7,
    ) -> CrowdLink:
        """Creates a campaign for paid participants, and returns its link.

        Args:
            places: The maximum number of participants.
            tasks: The number of tasks per participant.
            pay: The flat pay per participant.
            code: The completion code. By default, a random one.
            cleared: Whether participants may be assigned sensitive images.
            days: The link's lifetime.
        """
        page_url = build_page_url(self._context, "crowd")
        campaign_form = parse_choice("form", form, TEAM_FORMS)
        with self._context.database.write_transaction() as session:
            campaign, token = create_campaign(
                session,
                campaign_form,
                task_count=tasks,
                max_participants=places,
                pay=pay,
                completion_code=code,
                can_view_sensitive=cleared,
                duration_days=days,
            )
        return _build_crowd_link(page_url, campaign, token, uncovered_by_set={})

    @translate_errors()
    def study(
        self,
        *,
        sets: int = 6,
        pay: float = 0,
        code: str | None = None,
        cleared: bool = False,
        days: float = 7,
        seed: int = 0,
    ) -> CrowdLink:
        """Creates a campaign for the thesis's experiment: `sets` sets of ten images, each for three participants."""
        page_url = build_page_url(self._context, "crowd")
        with self._context.database.read_transaction() as session:
            tasks, uncovered_attributes = plan_study(session, self._context.taxonomy, sets, cleared, seed)
        with self._context.database.write_transaction() as session:
            campaign, token = create_campaign(
                session,
                Form.STUDY,
                task_count=STUDY_SET_SIZE,
                max_participants=sets * RATERS_PER_STUDY_SET,
                pay=pay,
                completion_code=code,
                can_view_sensitive=cleared,
                duration_days=days,
            )
            for task in tasks:
                task.campaign_id = campaign.id
            session.add_all(tasks)
        uncovered_by_set = {number: ids for number, ids in enumerate(uncovered_attributes, start=1) if ids}
        return _build_crowd_link(page_url, campaign, token, uncovered_by_set)

    @translate_errors()
    def close(self, crowd: int) -> None:
        """Disables the link of the campaign with the id `crowd`. Participants who are logged in can finish."""
        with self._context.database.write_transaction() as session:
            campaign = session.get(Campaign, crowd)
            if campaign is None:
                raise HitlError(f"Unknown crowd {crowd}. A crowd's number is the suffix of its participants' names.")
            campaign.closes_at = utc_now()

    @translate_errors()
    def export(self, out: PathLike) -> tuple[Path, Path]:
        """Writes raters.csv (time and pay) and answers.csv (annotations) into the directory `out`."""
        output_directory = Path(out).resolve()
        output_paths = (output_directory / "raters.csv", output_directory / "answers.csv")
        for path in output_paths:
            check_output_path(self._context, path)
        erase_expired(self._context)
        with self._context.database.read_transaction() as session:
            statuses = list_rater_statuses(session, self._context.settings.budget)
            contents = (format_raters_csv(statuses), format_annotations_csv(session))
        for path, content in zip(output_paths, contents, strict=True):
            record_export(self._context.database, _EXPORT_ACTION, path)
            write_atomically(path, content.encode("utf-8-sig", errors="replace"))
        return output_paths


def _build_crowd_link(
    page_url: str, campaign: Campaign, token: str, uncovered_by_set: dict[int, list[str]]
) -> CrowdLink:
    return CrowdLink(
        crowd=campaign.id,
        link=f"{page_url}/{token}?{PARTICIPANT_PARAMETER}={_PARTICIPANT_PLACEHOLDER}",
        code=campaign.completion_code,
        places=campaign.max_participants,
        uncovered=uncovered_by_set,
    )
