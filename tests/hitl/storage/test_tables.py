from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel, delete, select

from connectors.labelstudio.forms import Form
from hitl.datasets.ingestion import ingest_paths
from hitl.storage.tables import Image
from tests.helpers import create_tasks, write_coco, write_images


def test_migrated_schema_matches_table_definitions(workspace):
    with workspace.context.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []


def test_deleting_image_cascades_to_derived_rows(workspace, tmp_path):
    create_tasks(workspace, write_images(tmp_path, 1), Form.QUICK_CHECK, ["face"])
    ingest_paths(workspace.context, [write_coco(tmp_path / "a.json", ["face"], [{"file_name": "0.png"}])])
    with workspace.context.database.write_transaction() as session:
        session.exec(delete(Image))
        tables = SQLModel.metadata.tables
        nonempty_tables = [name for name, table in tables.items() if session.exec(select(table)).all()]
    assert nonempty_tables == ["round", "known_attribute"]
