"""The paths that the user added, and the images that they hold or last held."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, exists, func, select, update

from hitl.schemas.enums import Split
from hitl.schemas.results import RejectedFile
from hitl.storage.repositories.conditions import IS_UNREAD
from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, count_rows
from hitl.storage.tables import Image, SourceFile

LATEST_IMAGE_ID = func.coalesce(SourceFile.image_id, SourceFile.last_image_id)  # for other repositories

_IS_LINKED = col(SourceFile.image_id).is_not(None)
_IS_UNAVAILABLE = col(SourceFile.last_image_id).is_not(None) & col(SourceFile.error).is_not(None)


@dataclass(frozen=True)
class StoredFile:
    """A path with the image that it last held. `stat_signature` is the file's when it was last read."""

    path: str
    stat_signature: str
    error: str | None
    image_id: int
    content_hash: str


def get_source_file(session: Session, path: str | Path) -> SourceFile | None:
    return session.get(SourceFile, _replace_surrogates(str(path)))


def get_any_path(session: Session) -> str | None:
    return session.exec(select(SourceFile.path).limit(1)).first()


def get_file_states(session: Session, paths: Collection[str]) -> dict[str, tuple[str, int | None, int | None]]:
    """Returns `stat_signature`, `image_id` and `last_image_id` by path, for at most `MAX_PARAMETER_COUNT` paths."""
    rows = session.connection().execute(select(SourceFile).where(col(SourceFile.path).in_(paths)))
    return {row.path: (row.stat_signature, row.image_id, row.last_image_id) for row in rows}


def get_first_paths(session: Session) -> dict[int, str]:
    """Returns each image's first path in sort order, by image id."""
    query = select(SourceFile.image_id, func.min(SourceFile.path)).group_by(col(SourceFile.image_id))
    return {image_id: path for image_id, path in session.exec(query) if image_id}


def get_images_by_path(session: Session, paths: Iterable[str] | None = None) -> dict[str, Image]:
    """Returns the image of each linked path among `paths` or, without them, among all."""
    query = select(SourceFile.path, Image).join(Image)
    if paths is None:
        return dict(session.exec(query).all())
    images: dict[str, Image] = {}
    for batch in batched(paths, MAX_PARAMETER_COUNT):
        images.update(session.exec(query.where(col(SourceFile.path).in_(batch))).all())
    return images


def list_hashes_and_paths(session: Session, image_ids: Iterable[int]) -> list[tuple[int, str, str | None]]:
    """Returns id, content hash and path, with each image's paths sorted. An image with no file has the path None."""
    query = select(Image.id, Image.content_hash, SourceFile.path).outerjoin(SourceFile).order_by(SourceFile.path)
    rows: list[tuple[int, str, str | None]] = []
    for batch in batched(dict.fromkeys(image_ids), MAX_PARAMETER_COUNT):
        rows += session.exec(query.where(col(Image.id).in_(batch)))
    return rows


def list_all_paths(session: Session) -> list[str]:
    return _list_paths(session)


def list_image_paths(session: Session, image_id: int) -> list[str]:
    return sorted(list_linked_paths(session, [image_id]))


def list_linked_paths(session: Session, image_ids: Collection[int]) -> list[str]:
    return _list_paths(session, col(SourceFile.image_id).in_(image_ids))


def list_paths_under(session: Session, directory: str, *, linked_only: bool = False) -> list[str]:
    """`directory` may also be a file's path, which then matches itself."""
    is_selected = is_at_or_under(SourceFile.path, directory)
    return _list_paths(session, _IS_LINKED & is_selected if linked_only else is_selected)


def list_paths_without_image(session: Session, directory: str | None = None) -> list[str]:
    """Returns the paths that are linked to no image and remember none, optionally only those under `directory`."""
    conditions = [] if directory is None else [is_at_or_under(SourceFile.path, directory)]
    return _list_paths(session, LATEST_IMAGE_ID.is_(None), *conditions)


def list_paths_in_split(session: Session, split: Split) -> list[str]:
    return list(session.exec(select(SourceFile.path).join(Image).where(Image.split == split)))


def list_paths_in_groups(session: Session, duplicate_groups: Iterable[str]) -> list[tuple[str, int]]:
    """Returns path and image id."""
    query = select(SourceFile.path, Image.id).join(Image)
    rows: list[tuple[str, int]] = []
    for batch in batched(duplicate_groups, MAX_PARAMETER_COUNT):
        rows += session.exec(query.where(col(Image.duplicate_group).in_(batch)))
    return rows


def list_reported_paths(session: Session) -> list[str]:
    return list(session.exec(select(SourceFile.path).join(Image).where(Image.reported).order_by(SourceFile.path)))


def list_unread_paths(session: Session, limit: int) -> list[str]:
    """The order is random, so that the first paths are an unbiased sample of a sorted directory."""
    return list(session.exec(select(SourceFile.path).where(IS_UNREAD).order_by(func.random()).limit(limit)))


def has_unread_files(session: Session) -> bool:
    return session.exec(select(SourceFile.path).where(IS_UNREAD).limit(1)).first() is not None


def count_unread_files(session: Session) -> int:
    return count_rows(session, SourceFile, IS_UNREAD)


def list_rejected_files(session: Session) -> list[RejectedFile]:
    query = select(SourceFile.path, SourceFile.error).where(col(SourceFile.error).is_not(None))
    return [RejectedFile(path, str(error)) for path, error in session.exec(query.order_by(SourceFile.path))]


def count_missing_images(session: Session) -> int:
    """Counts the images whose files were all found unavailable."""
    has_unavailable_file = col(Image.id).in_(select(SourceFile.last_image_id).where(_IS_UNAVAILABLE))
    return count_rows(session, Image, has_unavailable_file, ~exists().where(col(SourceFile.image_id) == Image.id))


def list_stored_files(session: Session, directory: str | None = None) -> list[StoredFile]:
    """Returns the files in path order, optionally only those at or under `directory`."""
    conditions = [] if directory is None else [is_at_or_under(SourceFile.path, directory)]
    return _list_stored_files(session, *conditions)


def list_linked_files(session: Session, image_ids: Collection[int]) -> list[StoredFile]:
    return _list_stored_files(session, col(SourceFile.image_id).in_(image_ids)) if image_ids else []


def list_files_of_images(session: Session, image_ids: Iterable[int]) -> list[StoredFile]:
    """Includes the unread and unavailable files that last held one of the images."""
    files = []
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        is_selected = col(SourceFile.image_id).in_(batch) | col(SourceFile.last_image_id).in_(batch)
        files += _list_stored_files(session, is_selected)
    return files


def list_unavailable_files(session: Session) -> list[StoredFile]:
    return _list_stored_files(session, _IS_UNAVAILABLE)


def clear_stat_signatures(session: Session, paths: Iterable[str]) -> None:
    for batch in batched(paths, MAX_PARAMETER_COUNT):
        session.exec(update(SourceFile).where(col(SourceFile.path).in_(batch)).values(stat_signature=""))


def unlink_files(session: Session, paths: Iterable[str], error: str) -> None:
    """Detaches linked paths from their images, which they remember in `last_image_id`."""
    for batch in batched(paths, MAX_PARAMETER_COUNT):
        statement = update(SourceFile).where(_IS_LINKED, col(SourceFile.path).in_(batch))
        session.exec(statement.values(last_image_id=SourceFile.image_id, image_id=None, error=error))


def update_unavailable_file(session: Session, file: StoredFile, values: Mapping[str, object]) -> None:
    """Sets the columns in `values`, unless the row has changed since `file` was read."""
    statement = update(SourceFile).where(
        col(SourceFile.path) == file.path,
        col(SourceFile.last_image_id) == file.image_id,
        col(SourceFile.error) == file.error,
    )
    session.exec(statement.values(dict(values)))


def is_at_or_under(column: str, path: str) -> ColumnElement[bool]:
    """For other repositories: a path column is `path` or lies in that directory. LIKE would ignore letter case."""
    path = _replace_surrogates(path).rstrip("/")
    return (col(column) == path) | (func.substr(column, 1, len(path) + 1) == f"{path}/")


def _list_paths(session: Session, *conditions: ColumnElement[bool]) -> list[str]:
    return list(session.exec(select(SourceFile.path).where(*conditions)))


def _list_stored_files(session: Session, *conditions: ColumnElement[bool]) -> list[StoredFile]:
    columns = select(SourceFile.path, SourceFile.stat_signature, SourceFile.error, Image.id)
    query = columns.add_columns(col(Image.content_hash)).join(Image, col(Image.id) == LATEST_IMAGE_ID)
    rows = session.connection().execute(query.where(*conditions).order_by(SourceFile.path))
    return [StoredFile(*row) for row in rows]


def _replace_surrogates(path: str) -> str:
    """A name that is not UTF-8 cannot be sent to the database."""
    return path.encode(errors="replace").decode()
