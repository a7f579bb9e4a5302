"""Windows, network shares, odd files and faults: no work is lost, and nothing goes unsaid."""

import codecs
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from dicom_making import read, write_image, write_series
from support import command, phantom, result_of, rows_of, run, summary_of

from atlasseg.ceph.files.point_files import read_points
from atlasseg.cli import app
from atlasseg.contouring import method as graph
from atlasseg.contouring.organs import refining
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.sources import find_cases
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.volumes import Image
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import InputError, RegistrationError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.workflows.options import Options
from atlasseg.workflows.segment import segment

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
CT = phantom(100).ct


def test_a_stray_image_hides_no_batch(tmp_path):
    for name in "a", "b":
        write_series(tmp_path / name, PatientID=name)
    write_nifti(CT, tmp_path / "ct.nii.gz")
    progress = Mock()
    assert [source.name for source in find_cases([tmp_path], progress)] == ["a", "b"]
    assert "ct.nii.gz" in progress.notice.call_args.args[0]


def test_of_an_image_and_a_series_the_one_that_is_not_read_is_named(tmp_path):
    write_series(tmp_path / "series")
    write_nifti(CT, tmp_path / "ct.nii.gz")
    case = read(tmp_path)
    assert (case.series is not None, "ct.nii.gz" in case.notices[0]) == (True, True)
    write_nifti_case(tmp_path, CT, {"Brainstem": phantom(100).masks["Brainstem"]})
    case = read(tmp_path)
    assert (len(case.structures), "series/ct0.dcm" in case.notices[0]) == (1, True)


@pytest.mark.usefixtures("shared_worker")
def test_a_summary_that_is_open_in_a_spreadsheet_ends_no_batch(library, tmp_path, monkeypatch):
    """Windows refuses to replace a file that is open."""
    out, replace = tmp_path / "out", Path.replace

    def refusing(new, place):
        if Path(place).name == "summary.csv" and Path(place).exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(new, place)

    for n in range(2):
        write_nifti_case(tmp_path / "cases" / f"é{n}", Image(CT.grid, CT.voxels + n), {})
    options = Options(organs=("Brainstem",), compute=Compute(1))
    monkeypatch.setattr(Path, "replace", refusing)
    assert [r.status for r in segment([tmp_path / "cases"], library, out, options)] == ["ok"] * 2
    assert [row["case"] for row in rows_of(out / "summary.new.csv")] == ["é0", "é1"]
    monkeypatch.undo()
    segment([tmp_path / "cases"], library, out, options)
    assert (len(summary_of(out)), (out / "summary.new.csv").exists()) == (2, False)
    assert (out / "summary.csv").read_bytes().startswith(codecs.BOM_UTF8)


@posix_only
def test_a_code_page_pipes_and_loops_of_links_stop_no_other_case(library, tmp_path):
    cases, out = tmp_path / "cases", tmp_path / "out"
    write_image(cases / os.fsdecode("Müller".encode("cp1252")), CT)
    [good] = cases.iterdir()
    os.mkfifo(good / os.fsdecode(b"r\xf6hre"))
    (good / "up").symlink_to(cases)
    (good / "loop").symlink_to(good / "loop")
    (cases / "knot").symlink_to(cases / "knot")
    (cases / "pipe").mkdir()
    os.mkfifo(cases / "pipe" / "ct.nii.gz")
    write_nifti_case(cases / "offset", Image(CT.grid, CT.voxels + 1024), {})
    call = command("segment", cases, "--atlases", library, "--out", out, "--organ", "Brainstem")
    call += "--workers", "1"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(call, env=environment, capture_output=True, timeout=300, check=False)
    assert (done.returncode, b"Traceback" in done.stderr) == (1, False)
    assert "air -1000" in done.stdout.decode("cp1252")
    statuses = {row["case"]: row["status"] for row in summary_of(out)}
    assert statuses == {"Müller": "ok", "knot": "failed", "offset": "failed", "pipe": "failed"}
    assert "Müller/loop, Müller/röhre" in result_of(out / "Müller")["notices"][0]


@posix_only
def test_a_share_that_keeps_no_locks_still_keeps_two_runs_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    with output_folder(tmp_path) as output, output.files() as folder:
        (folder / "written").write_text("1")
        with pytest.raises(InputError, match="another run"), output_folder(tmp_path):
            pass
    with output_folder(tmp_path):
        assert (tmp_path / "written").read_text() == "1"


@pytest.mark.parametrize(("reader", "line"), [(read_site, "# none\n"), (read_points, "1,2\n")])
def test_a_text_file_of_50_mb_is_refused_unread(tmp_path, reader, line):
    (tmp_path / "large.txt").write_text(line * (50_000_000 // len(line)))
    with pytest.raises(InputError, match="too large"):
        reader(tmp_path / "large.txt")


def test_a_lack_of_memory_gets_a_message(patient, tmp_path):
    script = (
        "from unittest.mock import Mock; from atlasseg.workflows import convert\n"
        f"convert.read_case = Mock(side_effect=MemoryError)\nimport {app.__name__} as a; a.main()"
    )
    call = [sys.executable, "-c", script, "convert", patient, "--out", tmp_path, "--to", "nifti"]
    done = subprocess.run(call, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "not enough memory" in done.stderr
    assert (
        "Traceback" in subprocess.run([*call, "--verbose"], capture_output=True, text=True).stderr
    )


def contour_badly(organs, *arguments):
    """Runs on a worker: one scan's refinement fails, and a brighter scan's whole task."""
    if arguments[0][3].hu.voxels.min() > -1000:
        raise ZeroDivisionError("deep in a worker")
    refining.refine = Mock(side_effect=RegistrationError("the deformation folds"))
    return refining.refine_organs(organs, *arguments)


def test_a_failed_refinement_and_a_workers_traceback_are_kept(library, tmp_path, monkeypatch):
    write_nifti_case(tmp_path / "cases" / "unrefined", CT, {})
    write_nifti_case(tmp_path / "cases" / "faulty", Image(CT.grid, CT.voxels + 20), {})
    monkeypatch.setattr(graph, "refine_organs", contour_badly)
    options = Options(organs=("Brainstem",), compute=Compute(1))
    faulty, unrefined = segment([tmp_path / "cases"], library, tmp_path / "out", options)
    assert "second registration failed" in unrefined.organs["Brainstem"].reasons[0]
    assert "ZeroDivisionError" in faulty.error
    log = (tmp_path / "out" / "atlasseg.log").read_text(encoding="utf-8")
    assert "in contour_badly" in log
    assert "the refinement of 4 of 4 atlases failed" in log


def test_verbose_shows_what_the_log_has(contoured, patient, library, tmp_path):
    out = shutil.copytree(contoured.parent, tmp_path / "out")
    shown = run("segment", patient, "--atlases", library, "--out", out, "--verbose").stderr
    assert "A run begins" in shown
    assert "A run begins" in (out / "atlasseg.log").read_text(encoding="utf-8")
