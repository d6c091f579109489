import asyncio

import httpx
import pytest

from hitl.web import server, uploads

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=B"}
FORM_START = b'--B\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
FORM_END = b"\r\n--B--\r\n"


def post_concurrently(app, bodies, headers=None):
    async def post_all():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
            requests = [client.post("/upload", content=body, headers=headers) for body in bodies]
            return await asyncio.wait_for(asyncio.gather(*requests), 60)

    return asyncio.run(post_all())


@pytest.mark.parametrize(("headers", "start", "end"), [({}, b"", b""), (FORM_HEADERS, FORM_START, FORM_END)])
def test_concurrent_uploads_are_buffered_two_at_a_time(headers, start, end):
    app = server.create_app("test", "")
    buffered_contents = set()
    buffered_counts = []

    @app.post("/upload")
    def process(upload: uploads.UploadedImage):
        buffered_contents.remove(upload.content)

    async def generate_body(content):
        buffered_contents.add(content)
        buffered_counts.append(len(buffered_contents))
        yield start + content
        await asyncio.sleep(0)
        yield end

    responses = post_concurrently(app, [generate_body(b"image %d" % index) for index in range(16)], headers)
    assert [response.status_code for response in responses] == [200] * 16
    assert max(buffered_counts) == server.MAX_BUFFERED_UPLOADS


def test_stalled_uploads_time_out_and_release_their_slots(monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_IDLE_TIMEOUT_SECONDS", 0.01)
    app = server.create_app("test", "")

    @app.post("/upload")
    def process(upload: uploads.UploadedImage):
        pass

    async def generate_stalled_body():
        yield b"start"
        await asyncio.Event().wait()

    request_count = server.MAX_BUFFERED_UPLOADS + 1
    responses = post_concurrently(app, [generate_stalled_body() for _ in range(request_count)])
    assert [response.status_code for response in responses] == [408] * request_count
