"""Receives an uploaded image in bounded memory. It never reaches the disk."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from connectors.media.images import MAX_PIXELS, InMemoryImage
from hitl.core.errors import HitlError
from hitl.web.server import MAX_UPLOAD_BYTES

UPLOAD_IDLE_TIMEOUT_SECONDS = 30
LIMITS_DESCRIPTION = f"An image may have {MAX_UPLOAD_BYTES // 10**6} MB and {MAX_PIXELS // 10**6} megapixels."
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _BINARY_SCHEMA}}
OPENAPI_BODY = {
    "requestBody": {"content": {"image/*": {"schema": _BINARY_SCHEMA}, "multipart/form-data": {"schema": _FORM_SCHEMA}}}
}


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_UPLOAD_BYTES


async def _receive_upload(request: Request) -> AsyncIterator[InMemoryImage]:
    """Holds an upload slot until the route returns. Until it has one, a request's body stays with its sender."""
    async with request.app.state.upload_slots:
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
        yield await (_read_form(request) if is_form else _read_body(request))


async def _read_body(request: Request) -> InMemoryImage:
    with io.BytesIO() as buffer:
        async for chunk in _iter_chunks(request):
            buffer.write(chunk)
        return InMemoryImage("upload", buffer.getvalue())


async def _read_form(request: Request) -> InMemoryImage:
    try:
        form = await _InMemoryParser(request.headers, _iter_chunks(request), max_files=1, max_fields=0).parse()
    except MultiPartException as error:
        raise HitlError(f"Send one file, with any options in the query. {error.message}") from None
    file = next(iter(form.values()), None)
    if not isinstance(file, UploadFile):
        raise HitlError("The form has no file.")
    with file.file:
        return InMemoryImage(file.filename or "upload", await file.read())


async def _iter_chunks(request: Request) -> AsyncGenerator[bytes]:
    """Yields the request's body. The timeout keeps a stalled sender from holding its slot."""
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks), UPLOAD_IDLE_TIMEOUT_SECONDS):
            yield chunk
    except TimeoutError:
        raise HTTPException(408, f"No data arrived for {UPLOAD_IDLE_TIMEOUT_SECONDS} seconds.") from None


UploadedImage = Annotated[InMemoryImage, Depends(_receive_upload, scope="function")]
