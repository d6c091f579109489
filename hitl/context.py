"""The state that every stage works on."""

from dataclasses import dataclass
from typing import Self

from hitl.config import Settings
from hitl.core.errors import HitlError
from hitl.core.paths import WorkspacePaths
from hitl.storage.database import Database, PostgresDatabase
from hitl.storage.repositories.rows import count_rows
from hitl.storage.tables import ModelVersion, Rater, SourceFile
from hitl.taxonomy import Taxonomy, load_taxonomy


@dataclass(frozen=True)
class WorkspaceContext:
    """A workspace's paths, settings, taxonomy and database. It can be pickled for the worker process."""

    paths: WorkspacePaths
    settings: Settings
    taxonomy: Taxonomy
    database: Database

    @classmethod
    def open(cls, paths: WorkspacePaths) -> Self:
        """Reads the settings and the taxonomy. It does not migrate the database."""
        settings = Settings.from_file(paths.settings_file)
        taxonomy = load_taxonomy(paths.taxonomy_file)
        if not settings.privacy.special_traits:
            taxonomy = _remove_special_traits(taxonomy)
        for name in settings.selection.priority:
            if not taxonomy.find(name):
                raise HitlError(f"selection.priority has the unknown attribute '{name}'.{taxonomy.suggest_name(name)}")
        return cls(paths, settings, taxonomy, _open_database(paths, settings))


def _remove_special_traits(taxonomy: Taxonomy) -> Taxonomy:
    attributes = tuple(attribute for attribute in taxonomy.attributes if not attribute.special)
    if not attributes:
        raise HitlError("All of this taxonomy's attributes are special traits. Set privacy.special_traits.")
    return Taxonomy(attribute=attributes)


def _open_database(paths: WorkspacePaths, settings: Settings) -> Database:
    """Refuses a changed `store.url`, which would show an empty database in place of the real one."""
    url = settings.store.url.get_secret_value()
    if not url:
        if paths.postgres_marker_file.exists():
            raise HitlError("This workspace's store is in PostgreSQL. Set store.url, or HITL_STORE__URL.")
        return Database(paths.database_file)
    if paths.database_file.exists():
        with Database(paths.database_file).read_transaction() as session:
            has_data = any(count_rows(session, table) for table in (SourceFile, Rater, ModelVersion))
        if has_data:
            raise HitlError("This workspace's store is SQLite. To move it, back it up, and restore with store.url set.")
        paths.database_file.unlink()
    paths.postgres_marker_file.touch()
    return PostgresDatabase(url, paths.get_identity())
