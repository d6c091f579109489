"""Refits the stored rater model."""

from itertools import batched

from connectors.labelstudio.forms import Form
from hitl.algorithms.dawid_skene import fit_rater_model
from hitl.context import WorkspaceContext
from hitl.labels.derivation import derive_labels
from hitl.labels.votes import VotesByKey, build_vote_table, load_votes
from hitl.storage.repositories.votes import list_annotated_image_ids, summarize_annotations
from hitl.storage.tables import AggregationState
from hitl.taxonomy import PERSONAL_DATA

IMAGES_PER_TRANSACTION = 200


def refit_rater_model(context: WorkspaceContext) -> None:
    """Fits the rater model and derives the labels again, if the annotations or the rule have changed."""
    database = context.database
    rule = context.settings.consensus.rule
    with database.read_transaction() as session:
        annotation_count, last_submitted_at = summarize_annotations(session)
        input_signature = f"{rule} ({annotation_count}, {last_submitted_at!r})"
        state = session.get(AggregationState, 1)
        if state and state.input_signature == input_signature:
            return
        image_ids = list_annotated_image_ids(session)
        votes_by_key = load_votes(session, image_ids)
    rater_model = fit_rater_model(build_vote_table(_select_fitting_votes(votes_by_key)))
    with database.write_transaction() as session:
        session.merge(AggregationState(rule=rule, rater_model=rater_model.to_stored()))
    for batch in batched(image_ids, IMAGES_PER_TRANSACTION):
        with database.write_transaction() as session:
            derive_labels(session, batch)
    with database.write_transaction() as session:  # last, so that an interrupted refit is repeated
        session.get_one(AggregationState, 1).input_signature = input_signature


def _select_fitting_votes(votes_by_key: VotesByKey) -> VotesByKey:
    """Returns, in key order, the votes that measure raters' accuracy.

    The GDPR judgment is an opinion, and a study's raters mark only some of what they see, so both are omitted.
    """
    selected_votes = {}
    for key in sorted(votes_by_key):
        votes = [vote for vote in votes_by_key[key] if vote.form != Form.STUDY]
        if key[1] != PERSONAL_DATA and any(vote.task for vote in votes):
            selected_votes[key] = votes
    return selected_votes
