"""Small workbooks in the formats that openpyxl does not write. `#DIV/0!` and `#N/A` become error cells."""

import struct
import zipfile

import xlwt

ERRORS = {"#DIV/0!": 0x07, "#N/A": 0x2A}


def write_xls(path, sheets, merged):
    """`merged` holds (top, bottom, column) for the last sheet."""
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for top, row in enumerate(rows):
            for left, cell in enumerate(row):
                if cell in ERRORS:
                    sheet.row(top).set_cell_error(left, ERRORS[cell])
                elif cell is not None:
                    sheet.write(top, left, cell)
    sheet.merged_ranges.extend((top, bottom, left, left) for top, bottom, left in merged)
    book.save(path)


def write_ods(path, sheets, merged):
    def cell_xml(cell, span):
        if cell in ERRORS:  # as LibreOffice saves one
            kind = (
                'table:formula="of:=1/0" office:value-type="string" office:string-value="" calcext:value-type="error"'
            )
        elif isinstance(cell, str):
            kind = 'office:value-type="string"'
        else:
            kind = f'office:value-type="float" office:value="{cell}"'
        span = f'table:number-rows-spanned="{span}" table:number-columns-spanned="1"' if span else ""
        return f"<table:table-cell {kind} {span}><text:p>{cell}</text:p></table:table-cell>"

    body = ""
    for name, rows in sheets.items():
        spans = {(top, left): bottom - top + 1 for top, bottom, left in merged if name == list(sheets)[-1]}
        body += f'<table:table table:name="{name}">'
        for top, row in enumerate(rows):
            cells = [
                "<table:covered-table-cell/>" if cell is None else cell_xml(cell, spans.get((top, left)))
                for left, cell in enumerate(row)
            ]
            body += f'<table:table-row>{"".join(cells)}<table:table-cell table:number-columns-repeated="1000"/>'
            body += "</table:table-row>"
        body += '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
        body += "</table:table>"
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    spaces += ' xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"'
    body = f"<office:body><office:spreadsheet>{body}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")


def _record(kind, body=b""):
    def number(value):
        return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)

    return number(kind) + number(len(body)) + body


def _wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def write_xlsb(path, sheets, merged):
    """The records are those of [MS-XLSB]."""

    def cell_record(left, cell):
        place = struct.pack("<II", left, 0)
        if cell in ERRORS:
            return _record(3, place + bytes([ERRORS[cell]]))
        return _record(6, place + _wide(cell)) if isinstance(cell, str) else _record(5, place + struct.pack("<d", cell))

    listed, links = b"", ""
    with zipfile.ZipFile(path, "w") as archive:
        for at, (name, rows) in enumerate(sheets.items()):
            listed += _record(156, struct.pack("<II", 0, at + 1) + _wide(f"rId{at}") + _wide(name))
            kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"
            links += f'<Relationship Id="rId{at}" Type="{kind}" Target="worksheets/sheet{at}.bin"/>'
            data = _record(129) + _record(148, struct.pack("<4I", 0, len(rows) - 1, 0, 9)) + _record(145)
            for top, row in enumerate(rows):
                data += _record(0, struct.pack("<I13x", top))
                data += b"".join(cell_record(left, cell) for left, cell in enumerate(row) if cell is not None)
            data += _record(146)
            for top, bottom, left in merged if at == len(sheets) - 1 else ():
                data += _record(176, struct.pack("<4I", top, bottom, left, left))
            archive.writestr(f"xl/worksheets/sheet{at}.bin", data + _record(130))
        archive.writestr("xl/workbook.bin", _record(131) + _record(143) + listed + _record(144) + _record(132))
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"
        link = f'<Relationship Id="rId1" Type="{kind}" Target="xl/workbook.bin"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
