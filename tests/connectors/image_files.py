"""Builds image files, ICC profiles and metadata blocks, including ones that Pillow does not write."""

import io
import struct
import zlib

from PIL import Image, ImageCms

from connectors.media import images

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL = 1, 2, 3, 4, 5, 7, 10
TYPE_SIZES = {BYTE: 1, ASCII: 1, SHORT: 2, LONG: 4, RATIONAL: 8, UNDEFINED: 1, SIGNED_RATIONAL: 8}

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Red and blue are exchanged, so the correct conversion is known.
BGR_PROFILE = SRGB_PROFILE.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")

# Turns an upright image into the stored pixels of a file with that EXIF orientation.
INVERSE_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def decode_image(content, **options):
    return images.read_image(images.InMemoryImage("image", content), **options)


def make_profile(color_space, connection_space, tags):
    """Return an ICC version 2 input profile with `tags`, a mapping from signature to data."""
    header = bytearray(SRGB_PROFILE[:128])
    header[8:24] = b"\x02\x10\0\0scnr" + color_space + connection_space
    table, data = struct.pack(">I", len(tags)), b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, 132 + 12 * len(tags) + len(data), len(content))
        data += content
    header[:4] = struct.pack(">I", 128 + len(table) + len(data))
    return bytes(header) + table + data


def insert_jpeg_segments(content, marker, *payloads):
    segments = [struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload for payload in payloads]
    return content[:2] + b"".join(segments) + content[2:]


def make_png_chunk(chunk_type, data):
    return struct.pack(">I4s", len(data), chunk_type) + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def make_png(chunk, *, after_pixels=False):
    content = encode_image(Image.new("RGB", (8, 8)), "PNG")
    offset = content.index(b"IEND" if after_pixels else b"IDAT") - 4
    return content[:offset] + chunk + content[offset:]


class TiffBuilder:
    """Writes a little-endian TIFF or EXIF block. A tag's value is a list of integers, or a (type, bytes) pair."""

    def __init__(self):
        self.content = bytearray(b"II*\0\0\0\0\0")

    def add_data(self, data):
        offset = len(self.content)
        self.content += data + bytes(len(data) % 2)
        return offset

    def add_directory(self, tags, next_offset=0):
        entries = b""
        for tag, value in sorted(tags.items()):
            tag_type, data = (LONG, struct.pack(f"<{len(value)}I", *value)) if isinstance(value, list) else value
            inline = data if len(data) <= 4 else struct.pack("<I", self.add_data(data))
            entries += struct.pack("<HHI4s", tag, tag_type, len(data) // TYPE_SIZES[tag_type], inline)
        return self.add_data(struct.pack("<H", len(tags)) + entries + struct.pack("<I", next_offset))

    def add_strip(self, data, size, *, subfile_type=0, photometric=2, compression=1, bits=(8, 8, 8)):
        """Return the tags of an image whose only strip is `data`."""
        tags = {254: [subfile_type], 256: [size[0]], 257: [size[1]], 258: list(bits), 259: [compression]}
        return tags | {262: [photometric], 273: [self.add_data(data)], 277: [len(bits)], 279: [len(data)]}

    def add_image(self, image, subfile_type=0):
        return self.add_strip(image.tobytes(), image.size, subfile_type=subfile_type)

    def build(self, first_tags, next_offset=0):
        self.content[4:8] = struct.pack("<I", self.add_directory(first_tags, next_offset))
        return bytes(self.content)
