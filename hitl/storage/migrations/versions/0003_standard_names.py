"""Renames tables, columns and indexes to the standard vocabulary. No stored value changes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TABLE_NAMES = {
    "file": "source_file",
    "importedlabel": "imported_label",
    "weighing": "aggregation_state",
    "change": "label_revision",
    "queue": "label_studio_project",
    "answer": "annotation",
    "handout": "task_assignment",
    "reading": "entity_extraction",
    "model": "model_version",
    "current": "active_model",
    "challenge": "encoder_upgrade",
    "score": "prediction",
    "inspection": "error_analysis_record",
    "control": "pipeline_settings",
    "activity": "pipeline_activity",
    "access": "audit_event",
    "erasure": "pending_erasure",
    "orphan": "pending_remote_deletion",
}
COLUMN_NAMES = {
    "image": {
        "digest": "content_hash",
        "sketch": "perceptual_hash",
        "family": "duplicate_group",
        "split_given": "provided_split",
    },
    "file": {"stamp": "stat_signature", "problem": "error", "held": "last_image_id"},
    "weighing": {"crowd": "rater_model", "stamp": "input_signature"},
    "change": {"at": "created_at"},
    "queue": {"marker": "project_token", "project": "remote_id", "collected_to": "sync_cursor"},
    "campaign": {
        "secret": "token_hash",
        "tasks": "task_count",
        "places": "max_participants",
        "code": "completion_code",
        "cleared": "can_view_sensitive",
    },
    "rater": {
        "lead": "is_lead",
        "cleared": "can_view_sensitive",
        "barred": "ban_reason",
        "judged_from": "screening_start_at",
        "trained": "trained_forms",
        "invitation": "invitation_hash",
    },
    "task": {
        "round": "round_number",
        "wanted": "required_annotation_count",
        "counted": "valid_annotation_count",
        "chance": "inclusion_probability",
        "known_present": "gold_positives",
        "queue_id": "project_id",
        "seats": "remote_overlap",
        "pictured": "has_remote_image",
        "veiled": "has_content_warning",
    },
    "answer": {
        "problem": "invalid_reason",
        "pattern": "response_signature",
        "seconds": "duration_seconds",
        "given_at": "submitted_at",
    },
    "handout": {"at": "assigned_at"},
    "reading": {"sought": "entity_types", "clues": "entities"},
    "model": {
        "file": "file_name",
        "method": "spec",
        "wording": "prompt_set",
        "labels_to": "label_revision_id",
        "images": "image_count",
        "verdict": "promotion_reason",
        "figures": "test_metrics",
    },
    "current": {"labels_to": "label_revision_id", "wording": "prompt_set", "inspected": "analysis_signature"},
    "challenge": {
        "method": "spec",
        "wording": "prompt_set",
        "labels_to": "label_revision_id",
        "epochs": "epoch_count",
        "problem": "error",
    },
    "inspection": {"fires_on": "peak_concept", "cue": "spurious_feature"},
    "round": {"stock": "pool_signature", "left_waiting": "waiting_task_counts", "answers": "annotation_count"},
    "control": {"pinned": "pinned_attributes"},
    "activity": {"thread": "name", "doing": "description", "since": "started_at"},
    "access": {"at": "created_at", "who": "actor", "images_to": "max_image_id", "written": "output_path"},
    "erasure": {"digest": "content_hash", "image": "image_id", "hashes": "keyed_hashes", "overlays": "overlay_paths"},
    "orphan": {"queue_id": "project_id"},
}


def upgrade() -> None:
    for old_table in sorted(TABLE_NAMES.keys() | COLUMN_NAMES.keys()):
        _rename_table(old_table, TABLE_NAMES.get(old_table, old_table), COLUMN_NAMES.get(old_table, {}))


def _rename_table(old_table: str, table: str, column_names: dict[str, str]) -> None:
    indexes = sa.inspect(op.get_bind()).get_indexes(old_table)
    for old_column, column in column_names.items():
        op.execute(f'ALTER TABLE "{old_table}" RENAME COLUMN "{old_column}" TO "{column}"')
    if table != old_table:
        op.rename_table(old_table, table)
    for index in indexes:
        if index["unique"]:  # it belongs to a constraint
            continue
        columns = [column_names.get(str(column), str(column)) for column in index["column_names"]]
        name = "ix_" + "_".join(f"{table}_{column}" for column in columns)
        if name != index["name"]:
            op.drop_index(str(index["name"]), table_name=table)
            op.create_index(name, table, columns)
