"""Grading sheets and point tables in .xlsx files."""

from datetime import date, datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from atlasseg.ceph.files.point_files import read_points
from atlasseg.grading.sheets import read_sheets
from atlasseg.grading.study import Entry, Key
from atlasseg.runtime.errors import InputError

ENTRY = Entry(code="BCDFGH", case="1", version="auto", sitting=1, dice={"Brainstem": 0.9})
KEY = Key(roi_names={"Brainstem": "Brainstem"}, entries=(ENTRY,))
HEADER = ["Grader", "Code", "Organ", "Grade", "editing_s", "graded_at"]


def row(grader="Ann", grade="A", seconds=None, graded_at=None):
    return [grader, "BCDFGH", "Brainstem", grade, seconds, graded_at]


def workbook(path, **sheets):
    """A cell is a value, or a value and its format. The worksheet `hidden` is hidden."""
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for y, cells in enumerate(rows, start=1):
            for x, cell in enumerate(cells, start=1):
                written = sheet.cell(y, x, cell[0] if isinstance(cell, tuple) else cell)
                if isinstance(cell, tuple):
                    written.number_format = cell[1]
    book.save(path)
    return path


def edited(path, old, new):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    return path


def shares_of(tmp_path, **sheets):
    return read_sheets([workbook(tmp_path / "Bob.xlsx", **sheets)], KEY)


def test_a_workbook_gives_the_marks_of_its_csv(tmp_path):
    text = ",".join(HEADER) + "\n,BCDFGH,Brainstem,b,12.5,2024-05-31 14:30"
    (tmp_path / "Bob.csv").write_text(text)
    graded = [*row(None, " b ", 12.5, datetime(2024, 5, 31, 14, 30)), None, "a remark"]
    marks = shares_of(
        tmp_path,
        Notes=[["Grade A, B or C"]],
        hidden=[HEADER, row(grade="C")],
        Blank=[HEADER, row(None, None)],
        Grades=[["The study"], [], HEADER, graded, [], ["Total", None, None, None, "=SUM(E4:E5)"]],
    )
    assert marks == read_sheets([tmp_path / "Bob.csv"], KEY)
    assert [(mark.grader, mark.grade, mark.editing_s) for mark in marks] == [("Bob", "B", 12.5)]


@pytest.mark.parametrize(
    ("cell", "seconds"), [(90, 90), (1.234, 1.234), ("12,5", 12.5), (time(0, 1, 30), 90)]
)
def test_a_typed_time_is_read(tmp_path, cell, seconds):
    assert shares_of(tmp_path, S=[HEADER, row(seconds=cell)])[0].editing_s == seconds


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ((time(1, 30), "h:mm"), "1:30"),
        (time(1, 30), "1:30:00"),
        ((time(0, 45), "h:mm"), "0:45"),
        ((time(0, 45), "mm:ss"), "45:00"),
        (timedelta(hours=25, minutes=30), "25:30:00"),
        (date(2024, 5, 1), "2024-05-01"),
        ("1.234", "1.234"),
        ("=60+30", "E2: a formula with no saved value"),
    ],
)
def test_a_time_in_doubt_is_refused(tmp_path, cell, shown):
    with pytest.raises(InputError, match=f"worksheet 'S', line 2: editing_s .* got '{shown}'"):
        shares_of(tmp_path, S=[HEADER, row(seconds=cell)])


@pytest.mark.parametrize(
    ("cell", "seconds"), [(b"><f>60+30</f><v>90</v>", 90), (b' t="str"><f>""</f><v></v>', None)]
)
def test_a_formula_is_its_saved_value(tmp_path, cell, seconds):
    path = workbook(tmp_path / "a.xlsx", S=[HEADER, row(seconds=7)])
    [mark] = read_sheets([edited(path, b' t="n"><v>7</v>', cell)], KEY)
    assert mark.editing_s == seconds


def test_a_day_is_not_taken_for_its_midnight(tmp_path):
    afternoon = row(grade="B", graded_at=datetime(2024, 5, 31, 14, 30))
    [mark] = shares_of(tmp_path, S=[HEADER, afternoon, row(graded_at=date(2024, 5, 30))])
    assert mark.grade == "B"
    with pytest.raises(InputError, match="their dates do not tell"):
        shares_of(tmp_path, S=[HEADER, afternoon, row(graded_at=date(2024, 5, 31))])


def test_several_worksheets_each_name_their_grader(tmp_path):
    marks = shares_of(tmp_path, One=[HEADER, row()], Two=[HEADER, row("Cy", "C")])
    assert [(mark.grader, mark.grade) for mark in marks] == [("Ann", "A"), ("Cy", "C")]
    with pytest.raises(InputError, match="whose they are"):
        shares_of(tmp_path, One=[HEADER, row(None)], Two=[HEADER, row(None)])


def test_points_are_read_from_every_worksheet_whatever_size_it_states(tmp_path):
    long = [["image", "landmark", "x", "y"], [1, 1, 1.234, 20], [1, 2, 30, 40.5]]
    wide = [["image", "x1", "y1", "x2", "y2"], ["b.png", 5, 6, 7, 8]]
    path = edited(workbook(tmp_path / "a.xlsx", Long=long, Wide=wide), b"A1:D3", b"A1:A1")
    points = {name: each.tolist() for name, each in read_points(path).items()}
    assert points == {"1": [1.234 + 20j, 30 + 40.5j], "b": [5 + 6j, 7 + 8j]}
    path = workbook(tmp_path / "film.xlsx", S=[["x", "y"], [1, 2], [3.5, 4]])
    assert read_points(path)["film"].tolist() == [1 + 2j, 3.5 + 4j]


def test_what_is_no_usable_workbook_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "old.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    with ZipFile(tmp_path / "open.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    whole = workbook(tmp_path / "swollen.xlsx", S=[HEADER]).read_bytes()
    (tmp_path / "cut.xlsx").write_bytes(whole[:-100])
    (tmp_path / "large.xlsx").write_bytes(whole + bytes(8_000_000))
    with ZipFile(tmp_path / "swollen.xlsx", "a", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/more.xml", bytes(65_000_000))
    far = workbook(tmp_path / "wide.xlsx", S=[["far"], *[[None, 1]] * 300])
    edited(far, b'<c r="A1"', b'<c r="XFD1"')
    causes = {
        "old.xls": "old .xls.*Save it as",
        "open.ods": ".ods.*Save it as",
        "cut.xlsx": "cannot be read.*Save it as",
        "large.xlsx": "8 MB",
        "swollen.xlsx": "64 MB when unpacked",
        "wide.xlsx": "4,000,000 cells",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_sheets([tmp_path / name], KEY)
