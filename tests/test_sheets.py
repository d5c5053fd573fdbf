import csv
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hier_zoo import InputError, sheets
from hier_zoo.sheets import read_sheet, write_sheet

CLEAN = "file,group,name\na.jpg,Käfer,007\nb.jpg,Vögel,NA\nc.jpg,Größe,Möwe\n"
CELLS = [["a.jpg", "Käfer", "007"], ["b.jpg", "Vögel", "NA"], ["c.jpg", "Größe", "Möwe"]]
AWKWARD = [
    "=1+1",
    "+a",
    "-b",
    "@c",
    "'=1",
    "''=1",
    "'tis",
    "-1",
    "007",
    "NA",
    "Größe",
    "<b>",
    'a"b',
    "a,b",
    "a\nb",
]


def read(tmp_path, content):
    file = tmp_path / "sheet.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sheet(file)


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,\n", "\u00a0\n")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Survey, spring\n\n" + CLEAN,
        "Survey,,\n" + CLEAN,
        "Exported,today\nRows,3\n\n" + CLEAN,
        "# comment\n```csv\n" + CLEAN + "```\n",
        CLEAN + "Total,,3\n",
        CLEAN + "\nSource: field notes\n",
        CLEAN.replace("b.jpg", "file,group,name\nb.jpg"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    frame = read(tmp_path, content)
    assert list(frame) == ["file", "group", "name"]
    assert frame.to_numpy().tolist() == CELLS


def test_index_is_the_line_number(tmp_path):
    assert read(tmp_path, 'Title\n\na,b\n1,"x\ny"\n\n2,z\n').index.tolist() == [4, 7]


def test_unnamed_and_repeated_headings(tmp_path):
    assert list(read(tmp_path, ",a,a,\n0,x,y,\n")) == ["column 1", "a", "a (column 3)"]
    assert read(tmp_path, "a,b\n1,x,y\n2,z,w\n")["a"].tolist() == ["x", "z"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ('a,b\nx,"y\nz,w\n', "row 2: a double quote is never closed"),
        ("a,b\nx,y\nx,Food, Drink\nz,w\n", "row 3 has more cells"),
        (bytes(range(256)), "not plain text"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_missing_and_broken_workbooks(tmp_path):
    with pytest.raises(InputError, match="Could not read"):
        read_sheet(tmp_path / "a.xlsx")
    (tmp_path / "a.xlsx").write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_sheet(tmp_path / "a.xlsx")


def test_workbook_sheets_merges_and_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("Birds")
    for row in [[], [None, "Title"], [None, "group", "code"], [None, "a", 12], [None, None, "007"]]:
        sheet.append(row)
    sheet.merge_cells("B2:C2")
    sheet.merge_cells("B4:B5")
    workbook.save(file := tmp_path / "book.XLSX")
    assert read_sheet(file).to_dict() == {"group": {4: "a", 5: "a"}, "code": {4: "12", 5: "007"}}
    assert read_sheet(file, sheet="birds").equals(read_sheet(file))
    with pytest.raises(InputError, match="Did you mean 'Birds'"):
        read_sheet(file, sheet="Bird")


@pytest.mark.parametrize(
    ("limit", "suffix"), [("FILE_BYTES", "csv"), ("CELLS", "csv"), ("UNPACKED_BYTES", "xlsx")]
)
def test_limits(tmp_path, monkeypatch, limit, suffix):
    write_sheet(file := tmp_path / f"a.{suffix}", [pd.DataFrame(CELLS)])
    monkeypatch.setattr(sheets.grid if limit == "CELLS" else sheets.reading, f"MAX_{limit}", 10)
    with pytest.raises(InputError, match="limit"):
        read_sheet(file)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_text_survives_a_round_trip(tmp_path, suffix):
    draw = random.Random(0)
    texts = AWKWARD + ["".join(draw.choices("='+-@\",;a1", k=draw.randint(1, 5))) for _ in range(200)]
    frame = pd.DataFrame({"=name": texts, "score": np.float32(0.1), "gap": np.nan})
    write_sheet(file := tmp_path / f"out.{suffix}", (frame[:5], frame[5:]))
    assert read_sheet(file).to_dict("list") == {
        "=name": texts,
        "score": ["0.1"] * len(texts),
        "gap": [""] * len(texts),
    }


def test_no_written_cell_is_a_formula(tmp_path):
    frame = pd.DataFrame({"name": AWKWARD, "score": -0.5})
    write_sheet(tmp_path / "a.csv", [frame])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0] for row in rows] == ["'" + text for text in AWKWARD[:6]] + AWKWARD[6:]
    assert rows[0][1] == "-0.5"
    write_sheet(tmp_path / "a.xlsx", [frame])
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in AWKWARD]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_failed_write_keeps_the_old_file(tmp_path, suffix):
    def frames():
        yield pd.DataFrame({"a": ["new"]})
        raise KeyboardInterrupt

    (file := tmp_path / f"a.{suffix}").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_sheet(file, frames())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *(("cp1252", [name]) for name in ("Crème brûlée", "Jalapeño", "Crème", "Café", "Müsli", "Açaí")),
        ("cp1250", ["Żubr", "Jeleń szlachetny", "Łoś"]),
        ("cp1251", ["Лисица", "Волк", "Медведь"]),
        ("cp874", ["สุนัขจิ้งจอก", "หมาป่า", "กวางป่า"]),
        ("cp932", ["きつね", "たぬき", "ニホンザル"]),
    ],
)
def test_short_sheets_in_windows_code_pages(tmp_path, encoding, names):
    text = "group,name\nfood,bread\n" + "".join(f"food,{name}\n" for name in names)
    assert read(tmp_path, text.encode(encoding))["name"].tolist() == ["bread", *names]
