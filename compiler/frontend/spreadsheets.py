"""Spreadsheets, which are refused by name rather than as binary data."""

import io
import zipfile
from contextlib import suppress

from ..support.diagnostics import CompileError, Diagnostic


def refuse_spreadsheet(name: str, data: bytes) -> None:
    kind = "an Excel spreadsheet (xls)" if data.startswith(b"\xd0\xcf\x11\xe0") else ""
    if data.startswith(b"PK\x03\x04"):
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            members = zipfile.ZipFile(io.BytesIO(data)).namelist()
            if any(member.startswith("xl/workbook.") for member in members):
                kind = "an Excel spreadsheet (xlsx)"
            elif {"mimetype", "content.xml"} <= set(members):
                kind = "an OpenDocument spreadsheet (ods)"
    if kind:
        advice = "save the sheet as CSV in UTF-8, or if its cells are rules, paste them into a text file"
        raise CompileError(Diagnostic("error", f"this is {kind}, which shieldc does not read; {advice}", name))
