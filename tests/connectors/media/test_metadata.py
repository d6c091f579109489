import struct
import zlib

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from connectors.media.images import InMemoryImage
from connectors.media.metadata import find_personal_fields
from tests.connectors.image_files import (
    ASCII,
    LONG,
    RATIONAL,
    SIGNED_RATIONAL,
    TiffBuilder,
    encode_image,
    insert_jpeg_segments,
    make_png,
    make_png_chunk,
)

IMAGE = Image.new("RGB", (32, 32))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_gps_position_and_artist_are_read_from_exif(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "A. Specimen"
    exif[ExifTags.Base.Copyright] = "   "
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (52.0, 1.0, 2.0)}
    IMAGE.save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert find_personal_fields(path) == {"EXIF Artist": "name", "EXIF GPS": "location"}


def test_xmp_attributes_and_elements_are_read_unless_empty(tmp_path):
    xmp = (
        b'<rdf:Description exif:GPSLatitude="52,1N" photoshop:City="">\n <dc:rights/>\n'
        b" <aux:OwnerName></aux:OwnerName>\n"
        b" <dc:creator>\n  <rdf:Seq><rdf:li>A. Specimen</rdf:li></rdf:Seq>\n </dc:creator>\n</rdf:Description>"
    )
    IMAGE.save(tmp_path / "a.jpg", xmp=xmp)
    assert find_personal_fields(tmp_path / "a.jpg") == {"XMP GPSLatitude": "location", "XMP creator": "name"}


def test_png_author_is_reported_only_if_present(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "A. Specimen")
    IMAGE.save(tmp_path / "a.png", pnginfo=text)
    IMAGE.save(tmp_path / "b.png")
    assert find_personal_fields(tmp_path / "a.png") == {"PNG Author": "name"}
    assert find_personal_fields(tmp_path / "b.png") == {}


CITY_XMP = '<?xpacket begin=""?><rdf:Description photoshop:City="Specimen Town"/>'
BYLINE_IPTC = b"\x1c\x02\x00\x00\x02\x00\x04\x1c\x02\x50\x00\x0cAda Specimen"
BYLINE_RESOURCE = b"8BIM\x04\x04\0\0" + struct.pack(">I", len(BYLINE_IPTC)) + BYLINE_IPTC
ARTIST_EXIF = b"Exif\0\0" + TiffBuilder().build({ExifTags.Base.Artist: (ASCII, b"A. Specimen\0")})


def find_fields(content):
    return find_personal_fields(InMemoryImage("image", content))


@pytest.mark.parametrize(
    ("xmp", "expected"),
    [
        ('<rdf:Description mwg-rs:Name="A. Specimen"/>', {"XMP mwg-rs:Name": "name"}),
        ("<mwg-rs:Name><![CDATA[A. Specimen]]></mwg-rs:Name>", {"XMP mwg-rs:Name": "name"}),
        ("<mwg-rs:Regions><mwg-rs:Type>Face</mwg-rs:Type></mwg-rs:Regions>", {}),
        ('<rdf:Description crs:Name="Adobe Color"/>', {}),
        ('<rdf:Description drone-dji:GpsLatitude = "-33.9"/>', {"XMP GpsLatitude": "location"}),
        ('<rdf:Description drone-dji:GpsLatitude="+0.000000"/>', {}),
        ("<aux:SerialNumber>KX123</aux:SerialNumber>", {"XMP SerialNumber": "username"}),
        ("<rdf:Description exifEX:LensSerialNumber='123'/>", {"XMP LensSerialNumber": "username"}),
        ("<aux:LensSerialNumber>0000000</aux:LensSerialNumber>", {}),
        ("<dc:rights><rdf:Alt><rdf:li>Copyright 2019</rdf:li></rdf:Alt></dc:rights><dc:title>Sea</dc:title>", {}),
    ],
)
def test_xmp_properties_map_to_attributes(xmp, expected):
    assert find_fields(encode_image(IMAGE, "JPEG", xmp=xmp.encode())) == expected


@pytest.mark.parametrize(
    "xmp",
    [
        pytest.param(b'<rdf:Description exif:GPSLatitude="52,1N" xmp:Label="R&D"/>', id="ampersand in attribute"),
        pytest.param(
            b"<rdf:Description><dc:title>Q & A</dc:title><exif:GPSLatitude>52,1N</exif:GPSLatitude></rdf:Description>",
            id="ampersand in earlier element",
        ),
        pytest.param(b'<rdf:Description tiff:Make="Acme\0" exif:GPSLatitude="52,1N"/>', id="NUL character"),
        pytest.param(b'<rdf:Description xmp:Rating="1" xmp:Rating="1" exif:GPSLatitude="52,1N"/>', id="duplicate"),
        pytest.param(b'<rdf:Description exif:GPSLatitude="52,1N" GImage:Data="AAAA', id="truncated start tag"),
        pytest.param(b'AAAA" exif:GPSLatitude="52,1N"/></rdf:RDF>', id="missing first chunk"),
    ],
)
def test_latitude_is_read_from_malformed_xmp(xmp):
    assert find_fields(encode_image(IMAGE, "JPEG", xmp=xmp)) == {"XMP GPSLatitude": "location"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-be"])
def test_xmp_is_read_in_every_unicode_encoding(encoding):
    assert find_fields(encode_image(IMAGE, "JPEG", xmp=CITY_XMP.encode(encoding))) == {"XMP City": "location"}


def test_extended_xmp_is_reassembled_by_offset():
    packet = CITY_XMP.encode()
    split = packet.index(b"ity=")
    header = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + struct.pack(">I", len(packet))
    segments = [header + struct.pack(">I", split) + packet[split:], header + bytes(4) + packet[:split]]
    assert find_fields(insert_jpeg_segments(encode_image(IMAGE, "JPEG"), 0xE1, *segments)) == {"XMP City": "location"}


@pytest.mark.parametrize("after_pixels", [False, True])
@pytest.mark.parametrize(
    ("profile_type", "block", "expected"),
    [
        ("xmp", CITY_XMP.encode(), {"XMP City": "location"}),
        ("exif", ARTIST_EXIF, {"EXIF Artist": "name"}),
        ("APP1", ARTIST_EXIF, {"EXIF Artist": "name"}),
        ("iptc", BYLINE_IPTC, {"IPTC By-line": "name"}),
        ("8bim", BYLINE_RESOURCE, {"IPTC By-line": "name"}),
    ],
    ids=["xmp", "exif", "app1", "iptc", "8bim"],
)
def test_png_raw_profiles_are_read(profile_type, block, expected, after_pixels):
    text = f"\n{profile_type}\n{len(block):8}\n{block.hex('\n', 36)}\n"
    chunk = make_png_chunk(b"zTXt", f"Raw profile type {profile_type}\0\0".encode() + zlib.compress(text.encode()))
    assert find_fields(make_png(chunk, after_pixels=after_pixels)) == expected


def test_iptc_is_read_from_jpeg():
    content = insert_jpeg_segments(encode_image(IMAGE, "JPEG"), 0xED, b"Photoshop 3.0\0" + BYLINE_RESOURCE)
    assert find_fields(content) == {"IPTC By-line": "name"}


def test_iptc_is_read_from_tiff():
    builder = TiffBuilder()
    content = builder.build(builder.add_image(IMAGE) | {ExifTags.Base.IPTCNAA: (LONG, BYLINE_IPTC)})
    assert find_fields(content) == {"IPTC By-line": "name"}


@pytest.mark.parametrize(
    ("latitude", "is_position"),
    [
        pytest.param((SIGNED_RATIONAL, struct.pack("<6i", -33, 1, 0, 1, 0, 1)), True, id="signed"),
        pytest.param((RATIONAL, struct.pack("<2I", 339, 10)), True, id="single number"),
        pytest.param((ASCII, b"33.9\0"), True, id="text"),
        pytest.param((RATIONAL, struct.pack("<6I", 0, 1, 0, 1, 0, 1)), False, id="zero"),
        pytest.param((RATIONAL, bytes(24)), False, id="undefined"),
    ],
)
def test_latitude_is_read_in_any_type(latitude, is_position):
    builder = TiffBuilder()
    gps_offset = builder.add_directory({ExifTags.GPS.GPSLatitude: latitude})
    content = encode_image(IMAGE, "JPEG", exif=b"Exif\0\0" + builder.build({ExifTags.Base.GPSInfo: [gps_offset]}))
    assert ("EXIF GPS" in find_fields(content)) == is_position


@pytest.mark.parametrize(
    ("notice", "is_name"),
    [
        ("Copyright 2011", False),
        ("Copyright (C) Acme Corporation. All rights reserved.", False),
        ("Copyright, Acme Optical Co., Ltd.", False),
        ("(C) by Snapomatic X10 User", False),
        ("Copyright 2011 A. Specimen. All rights reserved.", True),
        ("Ada Specimen, Acme Inc.", True),
        ("Ada Specimen Photography Ltd", True),
    ],
)
def test_copyright_counts_as_name_unless_stock_text(notice, is_name):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Copyright: notice, ExifTags.Base.Make: "SNAPOMATIC", ExifTags.Base.Model: "X10"})
    assert ("EXIF Copyright" in find_fields(encode_image(IMAGE, "JPEG", exif=exif))) == is_name
