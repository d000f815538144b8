"""How the targets that are not zip files carry their manifest. Finding it needs neither onnx nor a compiler."""

import base64
import re
import zlib

ONNX_KEY = "shieldc.manifest"
# A model opens with its field 1, the IR version. No text opens with a backspace.
ONNX_OPENING = b"\x08"

_HEADING = "shieldc manifest (JSON, zlib, base64), for `shieldc inspect` and `shieldc convert`:"
_MANIFEST_COMMENT = re.compile(
    rb"^(?:#|//) " + re.escape(_HEADING.encode()) + rb"(?=\r?$)((?:\s*\n(?:#|//) [A-Za-z0-9+/=]+(?=\r?$))*)",
    re.MULTILINE,
)
_LINE_WIDTH = 96

_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2


def manifest_comment(manifest: bytes, opener: str) -> str:
    """Encodes the manifest as a comment for the end of a source file. `opener` starts each line."""
    packed = base64.b64encode(zlib.compress(manifest, 9)).decode()
    lines = [_HEADING, *(packed[start : start + _LINE_WIDTH] for start in range(0, len(packed), _LINE_WIDTH))]
    return "\n" + "".join(f"{opener} {line}\n" for line in lines)


def split_source(data: bytes) -> tuple[bytes, bytes] | None:
    """Splits a source file into its code and its manifest comment. Returns None if it has no manifest."""
    if not (comments := list(_MANIFEST_COMMENT.finditer(data))):
        return None
    # Whatever was added after the manifest runs too.
    before, after = data[: comments[-1].start()], data[comments[-1].end() :]
    return (before + after).rstrip() + b"\n", comments[-1][1]


def unpack_comment(comment: bytes, most_bytes: int) -> bytes:
    """Decodes a manifest comment. Raises ValueError or zlib.error if it is damaged."""
    packed = b"".join(comment.split()[1::2])
    inflater = zlib.decompressobj()
    manifest = inflater.decompress(base64.b64decode(packed), most_bytes)
    if not inflater.eof:
        raise ValueError("its manifest is cut short or too large")
    return manifest


def onnx_manifest(model: bytes) -> bytes | None:
    """Returns the manifest in the model's metadata, if any. Raises ValueError if the model is damaged."""
    for number, content in _fields(model):
        if number == _METADATA_FIELD and (entry := dict(_fields(content))).get(_KEY_FIELD) == ONNX_KEY.encode():
            return entry.get(_VALUE_FIELD)
    return None


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    """Returns the strings and messages directly inside a protobuf message, with their field numbers."""
    # Imported late, since no other target needs it.
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    try:
        fields = UnknownFieldSet(Empty.FromString(message))
    except DecodeError as error:
        raise ValueError("it is not a whole ONNX model") from error
    found = (fields[number] for number in range(len(fields)))
    return [(field.field_number, field.data) for field in found if isinstance(field.data, bytes)]
