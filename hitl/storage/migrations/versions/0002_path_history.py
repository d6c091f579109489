"""Adds path history, image signatures, known attribute ids, and columns for retries, renames and restores."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_path_history()
    op.create_table(
        "image_signature",
        sa.Column("image_id", sa.Integer(), nullable=False),
        sa.Column("pixel_hash", sa.String(), nullable=False),
        sa.Column("detail", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["image_id"], ["image.id"], name="fk_image_signature_image_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("image_id", name="pk_image_signature"),
    )
    op.create_index("ix_image_signature_pixel_hash", "image_signature", ["pixel_hash"])
    op.create_table(
        "known_attribute",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("is_removed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_known_attribute"),
    )
    op.add_column("challenge", sa.Column("failure_count", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("erasure", sa.Column("copies", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("queue", sa.Column("is_restored", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("task", sa.Column("form_attributes", sa.JSON(), nullable=True))


def _create_path_history() -> None:
    op.create_table(
        "path_history",
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("image_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["image_id"], ["image.id"], name="fk_path_history_image_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("path", "image_id", name="pk_path_history"),
    )
    op.create_index("ix_path_history_image_id", "path_history", ["image_id"])
    op.execute(
        "INSERT INTO path_history (path, image_id) "
        "SELECT path, held FROM file WHERE held != image_id AND held IN (SELECT id FROM image)"
    )
    op.execute("UPDATE file SET held = NULL WHERE image_id IS NOT NULL")
