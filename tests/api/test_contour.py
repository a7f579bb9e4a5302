"""The Python API gives what the command gives, and starts no process."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from commands import run
from distributed import Client
from support import mask_of, phantom, reordered, result_of, same_region

import atlasseg
from atlasseg import Case, Grid, Image, InputError, Library, Mask, contour
from atlasseg.formats.cases import write_nifti_case
from atlasseg.runtime.cache.folder import private_cache
from atlasseg.workflows.demo import write_dicom_phantom

ORGAN = "Parotid_L"
# Ends the script if anything starts a process, and notes each file that is opened for writing.
WATCHED = """
import atexit, json, os, sys
written = []
def watch(event, arguments):
    if event in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.exec", "os.system"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(3)
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        written.append(str(arguments[0]))
sys.addaudithook(watch)
atexit.register(lambda: print(json.dumps([written, "distributed" in sys.modules])))
"""
SCRIPT = """
import atlasseg

library = atlasseg.Library.open(sys.argv[1])
case = atlasseg.read_case(sys.argv[2])
result = atlasseg.contour(case.ct, library, organs=["Parotid_L"], recipe="default")
parotid = result.organs["Parotid_L"]
print(atlasseg.score(parotid.mask, case.structures["Parotid_L"]).dice)
atlasseg.write_rtstruct(result, case, "rtstruct.dcm")

image = parotid.mask.to_sitk()
warp = atlasseg.register(case.ct, library[0].ct)
consensus = atlasseg.staple([parotid.mask, case.structures["Parotid_L"]])
"""


@pytest.fixture(scope="module")
def atlases(library):
    return Library.open(str(library))


@pytest.fixture(scope="module")
def case(patient):
    return atlasseg.read_case(str(patient))


@pytest.fixture(scope="module")
def result(case, atlases):
    return atlasseg.contour(case.ct, atlases)


def test_a_plain_script_starts_no_process_and_writes_only_its_rtstruct(
    library, patient, contoured, tmp_path
):
    (tmp_path / "script.py").write_text(WATCHED + SCRIPT)
    call = [sys.executable, "-B", "script.py", library, patient]
    done = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    dice, watched = done.stdout.splitlines()
    written, has_dask = json.loads(watched)
    assert float(dice) > 0.8
    assert not has_dask
    # Compiled kernels are kept beside their source, and the prepared library in the cache.
    own = {tmp_path, private_cache()}
    assert not [
        p for p in written if "__pycache__" not in p and not own & {*(tmp_path / p).parents}
    ]
    assert {path.name for path in tmp_path.iterdir()} == {"script.py", "rtstruct.dcm"}
    ours, commands = (outlines(folder / "rtstruct.dcm") for folder in (tmp_path, contoured))
    assert ours == {ORGAN: commands[ORGAN]}


def outlines(path):
    file = pydicom.dcmread(path)
    pairs = zip(file.StructureSetROISequence, file.ROIContourSequence, strict=True)
    return {roi.ROIName: [list(c.ContourData) for c in cs.ContourSequence] for roi, cs in pairs}


def test_every_mask_and_verdict_is_the_commands(result, case, contoured):
    stored = result_of(contoured)["organs"]
    assert list(result.organs) == list(stored)
    for name, organ in result.organs.items():
        assert organ.mask.grid.matches(case.ct.grid)
        assert same_region(organ.mask, mask_of(contoured, name))
        assert organ.status == stored[name]["status"]
        assert [each.model_dump(mode="json") for each in organ.findings] == stored[name]["findings"]
    assert {name: each.used for name, each in result.atlases.items()} == {
        f"atlas_{n}": True for n in range(1, 5)
    }


def test_a_series_with_a_gap_is_judged_as_the_command_judges_it(
    atlases, library, patient, tmp_path
):
    shutil.copytree(patient, tmp_path / "gap")
    z_mm = phantom(100).masks[ORGAN].centre_mm()[2]
    for path in (tmp_path / "gap").rglob("*.dcm"):
        position = pydicom.dcmread(path, stop_before_pixels=True).get("ImagePositionPatient")
        if not position or abs(position[2] - z_mm) < 4:
            path.unlink()
    organ = atlasseg.contour(atlasseg.read_case(tmp_path / "gap").ct, atlases, ORGAN).organs[ORGAN]
    run(
        "segment",
        tmp_path / "gap",
        "--atlases",
        library,
        "--out",
        tmp_path / "out",
        "--organ",
        ORGAN,
    )
    assert "missing_slices" in [each.code for each in organ.findings]
    assert same_region(organ.mask, mask_of(tmp_path / "out" / "gap", ORGAN))
    gap = atlasseg.read_case(tmp_path / "gap")
    window = gap.ct.reoriented().cropped(np.s_[1:, :, :])
    assert "missing_slices" in [
        f.code for f in contour(window, atlases, ORGAN).organs[ORGAN].findings
    ]
    unaware = contour(Image.from_sitk(gap.ct.to_sitk()), atlases, ORGAN)
    with pytest.raises(InputError, match="uneven"):
        atlasseg.write_rtstruct(unaware, gap, tmp_path / "rs.dcm")


def test_a_dask_client_gives_the_same_mask(case, library, result):
    with Client(
        n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None
    ) as client:
        found = atlasseg.contour(case.ct, Library.open(library), "Lt Parotid", client=client)
        assert any(client.has_what().values())
    assert np.array_equal(found.organs[ORGAN].mask.voxels, result.organs[ORGAN].mask.voxels)


def test_atlases_in_memory_serve_as_those_in_files(case, atlases, result):
    read = list(atlases)
    made = [Case(each.ct, {"Lt Parotid": each.structures[ORGAN]}) for each in read[2:]]
    ct = reordered(Image(case.ct.grid, case.ct.voxels), (2, 0, 1), (0, 2))
    found = atlasseg.contour(ct, Library([*read[:2], *made]), ORGAN).organs[ORGAN].mask
    assert found.grid.matches(ct.grid)
    assert same_region(found, result.organs[ORGAN].mask)


def test_an_atlas_is_not_contoured_from_itself(atlases):
    found = atlasseg.contour(atlases["atlas_2"].ct, atlases, ORGAN)
    assert [each.code for each in found.atlases.values()] == ["", "same_scan", "", ""]


def test_the_library_is_read_once(library, tmp_path):
    atlases = Library.open(shutil.copytree(library, tmp_path / "library"))
    session = atlases.session([3.0], None)
    shutil.rmtree(tmp_path / "library")
    assert atlases.session([3.0], None) is session
    assert len(session.library.atlases) == 4


def test_a_cases_structures_go_by_their_standard_names_and_their_own(tmp_path):
    ct, mask = phantom(1).ct, phantom(1).masks[ORGAN]
    write_nifti_case(tmp_path / "case", ct, {"Lt Parotid": mask, "PTV70": mask})
    structures = atlasseg.read_case(tmp_path / "case").structures
    assert list(structures) == [ORGAN, "PTV70"]
    for name in ORGAN, "Lt Parotid", "PTV70":
        assert np.array_equal(structures[name].voxels, mask.voxels)
    with pytest.raises(KeyError, match=r"the case has .*PTV70"):
        structures["Brainstem"]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda ct: ct.voxels, TypeError, "from_sitk"),
        (lambda ct: Image(ct.grid, ct.voxels + 1024), InputError, "Hounsfield"),
        (
            lambda ct: Image(ct.grid, np.where(ct.voxels < -990, np.nan, ct.voxels)),
            InputError,
            "not numbers",
        ),
        (lambda ct: Image(ct.grid, ct.voxels[..., ::-1]), InputError, "upside down"),
    ],
)
def test_an_unusable_ct_is_refused_with_its_cause(case, atlases, change, error, words):
    with pytest.raises(error, match=words):
        atlasseg.contour(change(case.ct), atlases, ORGAN)


def test_unusable_arguments_are_named(case, atlases, library, tmp_path):
    with pytest.raises(InputError, match="Parrot"):
        atlasseg.contour(case.ct, atlases, ["Parrot"])
    with pytest.raises(TypeError, match=r"Library\.open"):
        Library(str(library))
    with pytest.raises(InputError, match="no such file"):
        Library.open(tmp_path / "none")
    with pytest.raises(InputError, match="no usable atlas"):
        atlasseg.contour(case.ct, Library([Case(phantom(1).ct)]))
    with pytest.raises(InputError, match="empty"):
        atlasseg.score(None, Mask(case.ct.grid, np.zeros(case.ct.grid.shape, bool)))


def test_contours_are_never_written_onto_another_scan(result, atlases, tmp_path):
    write_dicom_phantom(phantom(1), tmp_path / "other")
    with pytest.raises(InputError, match="another scan"):
        atlasseg.write_rtstruct(result, atlasseg.read_case(tmp_path / "other"), tmp_path / "rs.dcm")
    with pytest.raises(InputError, match="DICOM"):
        atlasseg.write_rtstruct(result, atlases[0], tmp_path / "rs.dcm")
    assert not (tmp_path / "rs.dcm").exists()


def test_only_our_own_unedited_rtstruct_is_replaced(result, case, patient, tmp_path):
    path = tmp_path / "rs.dcm"
    atlasseg.write_rtstruct(result, case, path)
    first = pydicom.dcmread(path)
    atlasseg.write_rtstruct(result, case, path)
    assert pydicom.dcmread(path).SOPInstanceUID != first.SOPInstanceUID
    del first.ROIContourSequence[0].ContourSequence[0]
    first.save_as(path)
    others = [path, tmp_path / "notes.txt"]
    others[1].write_text("mine")
    for each in patient.rglob("*.dcm"):
        modality = pydicom.dcmread(each, stop_before_pixels=True).Modality
        if not (tmp_path / modality).exists():
            others.append(shutil.copy(each, tmp_path / modality))
    assert len(others) == 4
    for other in others:
        before = other.read_bytes()
        with pytest.raises(InputError, match=other.name):
            atlasseg.write_rtstruct(result, case, other)
        assert other.read_bytes() == before


def test_importing_the_package_imports_nothing_else():
    code = "import sys, atlasseg; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert [name for name in done.stdout.split() if name.startswith(("atlasseg", "numpy"))] == [
        "atlasseg"
    ]


def test_every_public_name_is_there_and_is_known_to_type_checkers():
    source = Path(atlasseg.__file__).read_text(encoding="utf-8")
    for name in atlasseg.__all__:
        assert f"from {getattr(atlasseg, name).__module__} import {name} as {name}\n" in source


def test_contours_of_a_moved_copy_are_not_written_onto_the_case(case, atlases, tmp_path):
    ct, path = case.ct, tmp_path / "rs.dcm"
    shifted = ct.grid.cropped(tuple(slice(4, size + 4) for size in ct.grid.shape))
    for moved in Image(shifted, ct.voxels), Image(ct.grid, np.roll(ct.voxels, 2, axis=0)):
        with pytest.raises(InputError, match="moved"):
            atlasseg.write_rtstruct(contour(moved, atlases, ORGAN), case, path)
    same = reordered(Image(ct.grid, ct.voxels.astype(np.float32)), (2, 0, 1), (0, 2))
    atlasseg.write_rtstruct(contour(Image.from_sitk(same.to_sitk()), atlases, ORGAN), case, path)
    assert list(outlines(path)) == [ORGAN]


def test_an_edit_that_would_be_lost_or_would_spoil_a_shared_grid_is_refused(case, result):
    grid = case.ct.grid
    masks = result.organs[ORGAN].mask, case.structures[ORGAN]
    for values in *(each.voxels for each in masks), grid.spacing_mm, grid.inverse, grid.corners_mm:
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 0


def lent(library):
    return library.session([3.0], None).library.organs


def test_a_library_lends_what_its_cases_show_under_the_site_that_read_them(library, tmp_path):
    write_nifti_case(tmp_path / "corrected", phantom(1).ct, {ORGAN: phantom(1).masks[ORGAN]})
    corrected = atlasseg.read_case(tmp_path / "corrected").structures
    assert lent(Library([replace(Library.open(library)[0], structures=corrected)])) == {ORGAN}
    (tmp_path / "site.toml").write_text(f'ignore = ["{ORGAN}"]')
    subset = Library([Library.open(library, site=tmp_path / "site.toml")[0]])
    assert lent(subset) == phantom(1).masks.keys() - {ORGAN}


def test_our_unreviewed_contours_are_never_lent(case, result, tmp_path):
    mask = result.organs[ORGAN].mask
    write_nifti_case(tmp_path / "ours", case.ct, {ORGAN: mask}, automatic=[ORGAN])
    for structures in {ORGAN: mask}, dict(atlasseg.read_case(tmp_path / "ours").structures):
        with pytest.raises(InputError, match="automatic"):
            lent(Library([Case(case.ct, structures)]))


def test_a_mask_that_has_lost_its_geometry_is_refused(case):
    true = case.structures[ORGAN]
    bare = Mask(Grid.from_spacing(true.grid.shape, 1), true.voxels)
    for call in lambda: atlasseg.score(bare, true), lambda: atlasseg.vote([true, bare, true]):
        with pytest.raises(InputError, match="lost its geometry"):
            call()
    with pytest.raises(InputError, match="not on the CT's grid"):
        lent(Library([Case(case.ct, {ORGAN: bare})]))


def test_a_crop_means_what_numpy_means_and_keeps_each_voxel_in_its_place(case):
    true = case.structures[ORGAN]
    assert true.cropped(np.s_[:, 1:, -500:-1]).centre_mm() == pytest.approx(true.centre_mm())


def test_a_case_outlasts_a_change_of_folder(result, patient, tmp_path, monkeypatch):
    monkeypatch.chdir(patient.parent)
    case = atlasseg.read_case(patient.name)
    monkeypatch.chdir(tmp_path)
    atlasseg.write_rtstruct(result, case, "rs.dcm")
    assert ORGAN in outlines(tmp_path / "rs.dcm")
