"""Records which images a path has held, so that erasing a path also finds its earlier versions."""

from collections.abc import Iterable, Mapping
from itertools import batched

from sqlmodel import Session, col, delete, exists, select, update

from hitl.storage.repositories.rows import MAX_PARAMETER_COUNT, update_rows
from hitl.storage.repositories.source_files import LATEST_IMAGE_ID, is_at_or_under
from hitl.storage.tables import Image, PathHistory, SourceFile


def list_history_under(session: Session, directory: str) -> list[PathHistory]:
    """`directory` may also be a file's path, which then matches itself."""
    return list(session.exec(select(PathHistory).where(is_at_or_under(PathHistory.path, directory))))


def link_files(session: Session, image_ids: Mapping[str, int], stat_signatures: Mapping[str, str]) -> None:
    """Links each path to its image, and records the image that it held before. Both mappings are by path."""
    query = select(SourceFile.path, Image.id).join(Image, col(Image.id) == SourceFile.last_image_id)
    for batch in batched(image_ids, MAX_PARAMETER_COUNT):
        previous_links = session.exec(query.where(col(SourceFile.path).in_(batch))).all()
        _record_history(session, [(path, image_id) for path, image_id in previous_links if image_id != image_ids[path]])
        rows = [
            {
                "path": path,
                "stat_signature": stat_signatures[path],
                "image_id": image_ids[path],
                "last_image_id": None,
                "error": None,
            }
            for path in batch
        ]
        update_rows(session, SourceFile, rows)


def delete_files(session: Session, paths: Iterable[str]) -> None:
    """Deletes the paths' rows, and keeps their images in the history."""
    query = select(SourceFile.path, Image.id).join(Image, col(Image.id) == LATEST_IMAGE_ID)
    for batch in batched(paths, MAX_PARAMETER_COUNT):
        is_selected = col(SourceFile.path).in_(batch)
        _record_history(session, session.exec(query.where(is_selected)).all())
        session.exec(delete(SourceFile).where(is_selected))


def record_move(session: Session, old_path: str, new_path: str) -> None:
    """Deletes `old_path`'s row. Its earlier versions that have no file become `new_path`'s too."""
    has_file = exists().where(col(SourceFile.image_id) == PathHistory.image_id)
    version_ids = session.exec(select(PathHistory.image_id).where(PathHistory.path == old_path, ~has_file)).all()
    _record_history(session, [(new_path, image_id) for image_id in version_ids])
    delete_files(session, [old_path])


def delete_history(session: Session, paths: Iterable[str]) -> None:
    for batch in batched(paths, MAX_PARAMETER_COUNT):
        session.exec(delete(PathHistory).where(col(PathHistory.path).in_(batch)))


def delete_image_paths(session: Session, image_id: int) -> list[str]:
    """Deletes the image's paths and returns them, except those that hold, or are about to hold, another image."""
    last_held_image = col(SourceFile.last_image_id) == image_id
    session.exec(update(SourceFile).where(last_held_image, col(SourceFile.error).is_(None)).values(last_image_id=None))
    is_selected = (col(SourceFile.image_id) == image_id) | last_held_image
    paths = list(session.exec(select(SourceFile.path).where(is_selected)))
    session.exec(delete(SourceFile).where(is_selected))
    is_reused = exists().where(col(SourceFile.path) == PathHistory.path)
    paths += session.exec(select(PathHistory.path).where(PathHistory.image_id == image_id, ~is_reused))
    return paths


def _record_history(session: Session, links: Iterable[tuple[str, int]]) -> None:
    for path, image_id in links:
        session.merge(PathHistory(path=path, image_id=image_id))
