"""Builds the `data` of a Label Studio task: its questions and its image."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched

import numpy as np

from connectors.labelstudio.client import TASK_KEY_FIELD
from connectors.labelstudio.delivery import SharedDirectory, build_data_url
from connectors.labelstudio.forms import AttributeOption, Form
from connectors.media.images import encode_jpeg
from hitl.context import WorkspaceContext
from hitl.datasets.availability import mark_unavailable
from hitl.datasets.image_loader import ImageUnavailableError, StoredImage, list_stored_images
from hitl.storage.database import Database
from hitl.storage.tables import Task
from hitl.taxonomy import Attribute, Taxonomy
from saliency.overlay import render_comparison

type TaskData = dict[str, object]

# The longer side, in pixels.
MAX_IMAGE_SIDE = 2048
MAX_RATED_IMAGE_SIDE = 900

RENDER_BATCH_SIZE = 100


def build_option(attribute: Attribute) -> AttributeOption:
    return AttributeOption(attribute.id, attribute.name, attribute.description, attribute.whole_image)


def has_known_attributes(taxonomy: Taxonomy, task: Task) -> bool:
    return all(map(taxonomy.find, task.attributes))


def build_task_data(taxonomy: Taxonomy, task: Task, image_url: str, has_content_warning: bool) -> TaskData:
    """The form keeps the attribute ids that it was first sent with."""
    options = [
        replace(build_option(taxonomy.find(attribute_id) or Attribute(id=attribute_id)), id=form_id)
        for attribute_id, form_id in zip(task.attributes, task.form_attributes or task.attributes, strict=True)
    ]
    questions = Form(task.form).build_task_data(options, has_content_warning)
    return {"image": image_url, "form": questions, TASK_KEY_FIELD: task.key}


def prepare_tasks(
    context: WorkspaceContext, tasks: Sequence[Task], shared_directory: SharedDirectory | None
) -> Iterator[tuple[Task, TaskData]]:
    """Stages or embeds each task's image. Omits tasks with an unavailable file or a removed attribute."""
    valid_tasks = [task for task in tasks if has_known_attributes(context.taxonomy, task)]
    for task, jpeg in iter_task_images(context.database, valid_tasks):
        image_url = shared_directory.stage_image(task.key, jpeg) if shared_directory else build_data_url(jpeg)
        yield task, build_task_data(context.taxonomy, task, image_url, has_content_warning=task.sensitive)


def iter_task_images(database: Database, tasks: Sequence[Task]) -> Iterator[tuple[Task, bytes]]:
    """Yields upright JPEGs without metadata. An image whose file is unavailable is marked so, and omitted."""
    for batch in batched(tasks, RENDER_BATCH_SIZE):
        with database.read_transaction() as session:
            images = list_stored_images(session, [task.image_id for task in batch])
        jpegs = _load_jpegs(batch, images)
        unavailable_ids = [image.id for image, jpeg in zip(images, jpegs, strict=True) if image.paths and not jpeg]
        if unavailable_ids:
            mark_unavailable(database, unavailable_ids)
        yield from ((task, jpeg) for task, jpeg in zip(batch, jpegs, strict=True) if jpeg)


def _load_jpegs(tasks: Sequence[Task], images: Sequence[StoredImage]) -> list[bytes | None]:
    """Strips the metadata where the file can be shown as it is, and renders the other images in threads."""
    jpegs = [
        None if task.saliency else image.read_stripped_jpeg(MAX_IMAGE_SIDE)
        for task, image in zip(tasks, images, strict=True)
    ]
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        futures = {
            index: executor.submit(_render_jpeg, tasks[index], images[index])
            for index, jpeg in enumerate(jpegs)
            if not jpeg
        }
    for index, future in futures.items():
        jpegs[index] = future.result()
    return jpegs


def _render_jpeg(task: Task, image: StoredImage) -> bytes | None:
    """Returns None if the image's file is unavailable."""
    try:
        pixels = image.load_resized(MAX_RATED_IMAGE_SIDE if task.saliency else MAX_IMAGE_SIDE)
    except ImageUnavailableError:
        return None
    if task.saliency:
        pixels = render_comparison(pixels, np.array(task.saliency, np.float32))
    return encode_jpeg(pixels)
