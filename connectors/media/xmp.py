"""Extracts the properties of XMP packets, which are untrusted and may be malformed.

They are tokenized with regular expressions, because expat drops the tag with the first error and all later ones.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

_STANDARD_HEADER = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_HEADER = b"http://ns.adobe.com/xmp/extension/\0"
_ATTRIBUTE = re.compile(r"""\s(?!xmlns:)([\w.-]++:\w++)\s*+=\s*+(?:"([^"<]*+)"|'([^'<]*+)')""")
_TAG_AND_TEXT = re.compile(r"<(/?)([\w.:-]++)([^<>]*+)>([^<]*+)")


def iter_jpeg_packets(segments: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the standard packets in a JPEG's application segments, then each reassembled extended packet."""
    chunks_by_guid: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for segment in segments:
        if segment.startswith(_STANDARD_HEADER):
            yield segment.removeprefix(_STANDARD_HEADER)
        elif segment.startswith(_EXTENDED_HEADER):
            body = segment.removeprefix(_EXTENDED_HEADER)
            guid, offset, chunk = body[:32], int.from_bytes(body[36:40]), body[40:]
            chunks_by_guid[guid][offset] = chunk
    for chunks in chunks_by_guid.values():
        yield b"".join(chunks[offset] for offset in sorted(chunks))


def iter_properties(packet: bytes | str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield (name, value) for the properties in `names`, each given with its prefix, or without for any prefix."""
    if isinstance(packet, bytes):
        encoding = json.detect_encoding(packet)  # UTF-8, UTF-16 or UTF-32, with or without a byte order mark
        packet = packet.decode(encoding, errors="replace")
    packet = packet.replace("<![CDATA[", "").replace("]]>", "")

    for attribute in _ATTRIBUTE.finditer(packet):
        if name := _match_name(attribute[1], names):
            yield name, html.unescape(attribute[2] or attribute[3] or "")

    open_names: set[str] = set()
    for tag in _TAG_AND_TEXT.finditer(packet):
        slash, qualified_name, attributes, text = tag.groups()
        if name := _match_name(qualified_name, names):
            if slash or attributes.endswith("/"):
                open_names.discard(name)
            else:
                open_names.add(name)
        for name in sorted(open_names):
            yield name, html.unescape(text)


def _match_name(qualified_name: str, names: Collection[str]) -> str | None:
    local_name = qualified_name.partition(":")[2]
    return next((name for name in (qualified_name, local_name) if name in names), None)
