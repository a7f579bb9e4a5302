"""What becomes of a series between its arrival and its structure set, with no network."""

import copy
import errno
import os
import random
import stat
import sys
from datetime import timedelta
from threading import Event

import pytest
from nodes import EXAMPLE_SITE, Parts, as_file, free_port, planning, slices
from pydicom import config as dicom_config
from pydicom import uid
from support import files_in, site_from

from atlasseg.contouring.results import Finding, OrganResult
from atlasseg.formats.dicom.files import read_headers
from atlasseg.node.engine.foreman import MAX_ATTEMPTS
from atlasseg.node.engine.methods import for_a_bare_ct
from atlasseg.node.page import Page
from atlasseg.node.spool import queue, records
from atlasseg.node.spool.arrival import Arrival, RefusedError
from atlasseg.node.spool.folders import open_folders
from atlasseg.node.spool.transfer import Transfer
from atlasseg.node.watcher import Watcher
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.progress import Progress

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


@pytest.fixture
def node(tmp_path):
    with Parts(tmp_path) as parts:
        yield parts


def in_days(days):
    return records.now() + timedelta(days=days)


def test_a_series_starts_only_after_the_quiet_time(node):
    node.receive(slices())
    node.sort(after_s=20)
    assert node.only.stage == "waiting"
    node.work()
    assert (node.only.stage, len(node.engine.orders)) == ("done", 1)


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_patients_never_mix_even_under_one_series_uid(node, seed):
    shared = {"SeriesInstanceUID": "2.25.7"}
    images = [
        *slices(PatientID="A", **shared),
        *slices(range(0, 55, 5), PatientID="B", **shared),
        *slices(range(0, 60, 5), PatientID="A", StudyInstanceUID="2.25.8", **shared),
    ]
    random.Random(seed).shuffle(images)
    node.receive(images)
    node.work()
    found = {(s.patient_id, s.image_count, s.stage) for s in node.spool.listed()}
    assert found == {("A", 10, "done"), ("B", 11, "done"), ("A", 12, "done")}
    assert all("another patient" in order.notices[0] for order in node.engine.orders)


def without(series, *places):
    return [each for n, each in enumerate(series) if n not in places]


def unnumbered(series):
    for dataset in series:
        del dataset.InstanceNumber
    return series


def with_scout(series):
    series[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    return series


def under_new_uids(series):
    again = copy.deepcopy(series)
    for dataset in again:
        dataset.SOPInstanceUID = uid.generate_uid(None)
    return again


SECTIONS = [0, 5, 10, 15, 17, 19, 21, 23, 25, 27, 29, 34, 39]
LACKING = {
    "one slice": (without(slices(), 4), "between z = 15 and 25 mm"),
    "the last but one": (without(slices(), 8), "between z = 35 and 45 mm"),
    "with no numbers": (unnumbered(without(slices(), 4, 6)), "15 and 25 mm, 25 and 35 mm"),
    "renumbered": (slices([0, 5, 10, 20, 25, 30]), "between z = 10 and 20 mm"),
    "every other": (slices()[::2], "and at 1 more"),
    "overlapping": (unnumbered(without(slices(SliceThickness=10), 4)), "15 and 25 mm"),
    "the end": (slices(ImagesInAcquisition=12), "10 slices have come, of the 12"),
}
WHOLE = {
    "after its scout": with_scout(slices(range(0, 55, 5))),
    "counted with its scout": with_scout(slices(ImagesInAcquisition=10)),
    "sections": slices(SECTIONS, SliceThickness=2),
    "numbered down": slices(numbers=range(10, 0, -1)),
    "numbered in tens": slices(numbers=range(1, 101, 10)),
    "numbered at random": slices(numbers=[3, 9, 4, 1, 5, 8, 2, 6, 10, 7]),
    "the count of a rotation": slices(ImagesInAcquisition=4),
    "the count of its source": slices(ImagesInAcquisition=40, ImageType=["DERIVED", "SECONDARY"]),
}


@pytest.mark.parametrize("kind", LACKING)
def test_a_series_that_lacks_slices_waits_and_then_fails(node, kind):
    series, reason = LACKING[kind]
    node.receive(series)
    node.work()
    assert node.only.stage == "waiting"
    assert reason in node.only.reason
    assert "10 min" in node.only.reason
    node.sort(after_s=601)
    assert (node.only.stage, node.engine.orders) == ("failed", [])


@pytest.mark.parametrize("kind", WHOLE)
def test_an_odd_but_whole_series_does_not_wait(node, kind):
    node.receive(WHOLE[kind])
    node.sort()
    assert (node.only.stage, node.only.notices) == ("queued", ())


@pytest.mark.parametrize(
    "name", ["head-neck", "gantry-tilt", "pelvis-uneven-slices", "feet-first", "ibsi-phantom"]
)
def test_a_real_series_is_whole_only_with_all_its_slices(node, archive, name):
    files = [file for file in read_headers(archive(name)) if file.is_ct]
    files.sort(key=lambda file: file.header.ImagePositionPatient[2])
    late = files.pop(len(files) // 3)
    for batch, stage in (files, "waiting"), ([late], "queued"):
        transfer = Transfer(node.spool, "CT1")
        for file in batch:
            transfer.store(Arrival.of(file.path.read_bytes(), 1e9))
        transfer.finish()
        node.sort(after_s=121)
        assert node.only.stage == stage, node.only.reason


def test_numbers_that_begin_late_only_delay_a_series(node):
    node.receive(slices(numbers=range(5, 15)))
    node.sort()
    assert node.only.stage == "waiting"
    node.sort(after_s=121)
    assert node.only.stage == "queued"
    assert "begin at 5" in node.only.notices[0]


def test_the_missing_slice_revives_a_failed_series(node):
    series = slices()
    node.receive(without(series, 4))
    node.sort(after_s=601)
    node.receive([series[4]])
    node.work()
    assert (node.only.stage, node.only.image_count) == ("done", 10)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_transfer_that_broke_off_holds_its_series_until_one_ends_well(node, is_killed):
    first, second = slices(), slices()
    node.receive([*first, *second[:8]], finish=False)
    if is_killed:
        node.restart()
    node.work()
    assert [each.stage for each in node.spool.listed()] == ["done", "waiting"]
    node.receive(second)
    node.work()
    assert [(s.stage, s.image_count) for s in node.spool.listed()] == [("done", 10)] * 2


@pytest.mark.parametrize(
    ("code", "edge", "stage"),
    [
        ("outside_scan", "", "failed"),
        ("cut_by_scan", "upper", "failed"),
        ("cut_by_scan", "left", "done"),
    ],
)
def test_a_series_that_broke_off_goes_on_only_if_it_holds_every_organ(node, code, edge, stage):
    finding = Finding(code=code, reason="", about={"edge": edge})
    node.engine.organs = {
        "Eye_L": OrganResult(roi_name="Eye_L", status="review", findings=(finding,))
    }
    series = slices()
    node.receive(series, finish=False)
    node.restart()
    node.sort(after_s=121)
    node.contour()
    assert (node.only.stage, "Eye_L" in node.only.reason) == (stage, stage == "failed")
    assert "broke off" in node.engine.orders[0].notices[0]
    node.receive(series)
    node.work()
    assert node.only.stage == "done"


@pytest.mark.parametrize("is_late", [False, True])
def test_a_transfer_that_ends_well_at_last_clears_the_doubt(node, is_late):
    transfer = node.receive(slices(), finish=False)
    node.engine.error = "no atlas matches"
    node.engine.meanwhile = (lambda: None) if is_late else transfer.finish
    node.sort(after_s=121)
    node.contour()
    transfer.finish()
    node.engine.error = ""
    node.work()
    assert (node.only.stage, node.only.notices) == ("done", ())


def test_slices_that_make_no_scan_fail_only_when_their_transfer_has_ended(node):
    transfer = node.receive(slices([0, 189]), finish=False)
    node.sort(after_s=121)
    assert (node.only.stage, "broke off" in node.only.reason) == ("waiting", True)
    transfer.finish()
    node.sort()
    assert node.only.stage == "failed"
    assert node.only.reason.startswith("the header claims voxels")


def test_one_of_two_parallel_transfers_does_not_finish_a_series(node):
    series = slices()
    first = node.receive(series[:4], finish=False)
    node.receive(series[4:8], finish=False)
    first.finish()
    node.sort()
    assert "broke off" in node.only.reason


OTHERS = {
    "scout": slices([0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    "not a CT": slices([0], SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR"),
    "not axial": slices(ImageOrientationPatient=[0, 1, 0, 0, 0, -1]),
    "span only 0 mm": slices([7, 7, 7]),
}


@pytest.mark.parametrize("reason", OTHERS)
def test_what_comes_with_a_planning_ct_is_passed_over(node, reason, caplog):
    caplog.set_level("INFO")
    node.receive(OTHERS[reason])
    node.sort()
    assert node.only.stage == "passed over"
    assert reason in node.only.reason
    assert node.only.reason in caplog.text


RULES = """
[[rule]]
match = { SeriesDescription = ["*[bone]*", "lung"] }
skip = "a sharp kernel"
[[rule]]
match = { ImageType = "axial", SliceThickness = { max = 3 } }
caller = "CT1"
atlases = ["thin"]
recipe = "fast"
organs = ["Brainstem"]
"""


def test_the_first_rule_that_applies_decides(tmp_path):
    with Parts(tmp_path, rest=RULES) as node:
        node.receive(slices(SeriesDescription="Neck [BONE] 2", SliceThickness=3))
        node.receive(slices(SeriesDescription="Neck", SliceThickness=3))
        node.receive(slices(SeriesDescription="Neck"))
        node.work()
        assert node.spool.listed()[0].reason == "rule 1: a sharp kernel"
    chosen = [(o.method.atlases, o.method.recipe, o.method.organs) for o in node.engine.orders]
    assert chosen == [
        ((tmp_path / "thin",), "fast", ("Brainstem",)),
        ((tmp_path / "library",), "default", ()),
    ]


def test_a_duplicate_is_contoured_and_sent_once_whatever_happens_between(tmp_path):
    port, series = free_port(), slices()
    with Parts(tmp_path, send=[port]) as node, planning(port) as got:
        for between in node.sort, node.restart, node.sort:
            node.receive(series)
            node.work()
            between()
        assert "came again" in node.only.reason
        for again in series, series[:8]:
            node.spool.purge(in_days(8))
            assert not node.folders.images(node.only.key).exists()
            node.restart()
            node.receive(again)
            node.work()
            assert (node.only.stage, len(node.engine.orders), len(got)) == ("sent", 1, 1)


def test_a_late_slice_after_the_purge_is_not_taken_for_the_series(node):
    series = slices(range(0, 100, 5))
    node.receive(series[:10])
    node.work()
    node.spool.purge(in_days(8))
    node.receive(series[10:])
    node.sort(after_s=601)
    assert node.only.stage == "failed"
    assert "deleted" in node.only.reason


@pytest.mark.parametrize("days", [0, 8])
def test_a_series_under_new_instance_uids_takes_the_old_ones_place(node, days):
    series = slices()
    node.receive(series)
    node.work()
    node.spool.purge(in_days(days))
    node.receive(again := under_new_uids(series))
    node.sort()
    node.work()
    kept = {each.text("SOPInstanceUID") for each in read_headers(node.engine.orders[1].images)}
    assert kept == {each.SOPInstanceUID for each in again}
    assert (node.only.stage, node.only.image_count) == ("done", 10)


def test_no_image_gives_way_to_other_pixels_or_to_a_transfer_that_broke_off(node):
    first, second = slices(), slices()
    other_phase = under_new_uids(first)
    for dataset in other_phase:
        dataset.PixelData = b"\1" * 128
    node.receive([*first, *other_phase, *second])
    node.receive(under_new_uids(second[:5]), finish=False)
    node.sort(after_s=601)
    assert [(s.stage, s.image_count) for s in node.spool.listed()] == [
        ("queued", 20),
        ("failed", 15),
    ]


def test_what_needs_a_physicians_roi_is_left_out_of_the_site(tmp_path):
    rim = "[derived.Rim]\nof = ['Parotid_L-PTV']\nmargin = '2 mm'"
    site = for_a_bare_ct(site_from(tmp_path, EXAMPLE_SITE.read_text("utf-8") + rim), Progress())
    names = {each.organ.name for each in site.derived}
    assert {"SpinalCord_PRV05", "Skin"} <= names
    assert not names & {"Parotid_L-PTV", "Parotid_R-PTV", "Rim"}


@pytest.mark.parametrize("when", ["contouring", "unsent", "sent"])
def test_late_slices_redo_a_series_and_no_stale_set_leaves(tmp_path, when):
    port, series = free_port(), slices()
    with Parts(tmp_path, send=[port]) as node, planning(port) as got:
        node.receive(series[:8])
        if when == "contouring":
            node.engine.meanwhile = lambda: node.receive(series[8:])
        node.sort()
        node.contour()
        if when == "sent":
            node.send()
        node.receive(series[8:])
        node.send()
        node.work()
        assert [each.SeriesNumber for each in got] == ([8, 10] if when == "sent" else [10])
        assert len({each.SOPInstanceUID for each in got}) == len(got)
        assert node.only.made.replaces_sent == (when == "sent")


def test_changed_pixels_redo_a_series(node):
    series = slices()
    node.receive(series)
    node.work()
    series[3].PixelData = bytes(128)
    node.receive(series)
    node.work()
    assert (node.only.stage, node.only.image_count, len(node.engine.orders)) == ("done", 10, 2)


def test_sending_a_failed_series_again_tries_it_again(node):
    series, node.engine.error = slices(), "no atlas matches"
    node.receive(series)
    node.work()
    assert (node.only.stage, node.only.reason) == ("failed", "no atlas matches")
    node.engine.error = ""
    node.receive(series)
    node.work()
    assert node.only.stage == "done"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("death", [Killed(), AtlassegError("the process died")], ids=repr)
def test_a_series_that_kills_ends_as_failed_and_blocks_no_other(node, death):
    def die():
        if node.engine.orders[-1].name == node.spool.listed()[0].name:
            raise death

    node.receive([*slices(), *slices()])
    node.engine.meanwhile = die
    for _ in range(MAX_ATTEMPTS + 1):
        try:
            node.work()
        except Killed:
            node.restart()
    bad, good = node.spool.listed()
    assert (bad.stage, good.stage) == ("failed", "done")
    assert [order.name for order in node.engine.orders[:2]] == [bad.name, good.name]
    assert len(node.engine.orders) == MAX_ATTEMPTS + 1


def test_an_orderly_stop_counts_against_no_series(node):
    node.receive(slices())
    node.engine.meanwhile = lambda: node.engine.stop.set()
    node.work()
    assert (node.only.stage, node.only.attempts) == ("queued", 0)


def test_a_changed_library_is_opened_again_before_the_next_series(node, tmp_path):
    (tmp_path / "library").mkdir()
    node.receive([*slices(), *slices(), *slices()])
    added = tmp_path / "library" / "new.nii"
    node.engine.meanwhile = lambda: added.exists() or added.touch()
    node.work()
    assert (node.engine.starts, len(node.engine.orders)) == (2, 3)


def test_only_what_is_finished_is_deleted_and_only_when_it_is_old(tmp_path):
    port = free_port()
    with Parts(tmp_path, send=[port]) as node:
        with planning(port):
            node.receive(slices())
            node.work()
        node.receive([*slices(), *without(slices(), 4)])
        node.work()
        for days, sent_is_kept in (6, True), (8, False):
            node.spool.purge(in_days(days))
            kept = {s.stage: node.folders.images(s.key).exists() for s in node.spool.listed()}
            assert kept == {"sent": sent_is_kept, "sending": True, "waiting": True}


def test_old_series_leave_the_memory_but_are_known_again(node, monkeypatch):
    first = slices()
    node.receive([*first, *slices(), *slices()])
    node.work()
    monkeypatch.setattr(queue, "RECENT", 1)
    node.spool.purge(in_days(8))
    node.spool.purge(in_days(8))
    assert len(node.spool.listed()) == 1
    node.receive(first)
    node.work()
    assert len(node.engine.orders) == 3


@pytest.mark.parametrize("limit", ["series = '5 kB'", "spool = '5 kB'", "free = '900000 TB'"])
def test_past_a_limit_an_object_is_out_of_resources(tmp_path, limit):
    with Parts(tmp_path, rest=f"[limits]\n{limit}") as node, pytest.raises(RefusedError) as refusal:
        node.receive(slices())
    assert refusal.value.status == 0xA700
    assert f"limits.{limit.split()[0]}" in str(refusal.value)


@pytest.mark.parametrize("in_one_call", [True, False])
def test_a_full_disk_leaves_no_part_of_an_image_and_holds_the_series(
    node, monkeypatch, in_one_call
):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    series = slices()
    transfer = node.receive(series[:9], finish=not in_one_call)
    before = files_in(node.config.spool)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(RefusedError, match="No space") as refusal:
            transfer.store(Arrival.of(as_file(series[9]), 1e6))
    transfer.finish()
    node.sort(after_s=121)
    assert (refusal.value.status, node.only.stage) == (0xA700, "waiting")
    assert files_in(node.config.spool).keys() == before.keys()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes, and flushes no folder")
def test_the_spool_is_flushed_and_private(node, monkeypatch):
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    node.receive(slices([0]), finish=False)
    paths = [
        node.config.spool,
        *node.config.spool.glob("[!.]*/**/*"),
        *node.config.spool.glob("[!.]*"),
    ]
    assert len(paths) == 5
    assert {path.stat().st_ino for path in paths} <= flushed
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def test_a_deflated_object_is_measured_before_it_is_inflated():
    [dataset] = slices([0], PixelData=bytes(5_000_000))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    content = as_file(dataset)
    assert len(content) < 10_000
    assert Arrival.of(content, 6e6).tags["Modality"] == "CT"
    with pytest.raises(RefusedError, match=r"limits\.object"):
        Arrival.of(content, 1e6)


def test_damaged_objects_are_refused_or_fail_their_series_and_nothing_else(node):
    chance, series, outcomes = random.Random(0), slices(SeriesInstanceUID="2.25.7"), set()
    for number, dataset in enumerate(series):
        dataset.SOPInstanceUID = f"2.25.{number}"
    for _ in range(150):
        content = bytearray(as_file(chance.choice(series)))
        for _ in range(3):
            content[chance.randrange(128, len(content))] = chance.randrange(256)
        try:
            node.spool.store(Arrival.of(bytes(content), 1e6), "CT1", None)
            outcomes.add(0)
        except RefusedError as error:
            outcomes.add(error.status)
    node.sort(after_s=601)
    assert outcomes == {0, 0xA900, 0xC000}
    assert {each.stage for each in node.spool.listed()} == {"failed"}


def test_a_spool_is_one_nodes_and_holds_nothing_else(node, tmp_path):
    with pytest.raises(InputError, match="another node"), open_folders(node.config.spool):
        pass
    with pytest.raises(InputError, match="other files"), open_folders(tmp_path):
        pass


def test_a_damaged_record_shows_as_a_failure(node):
    node.receive(slices())
    node.folders.record(node.only.key).write_text("{")
    node.restart()
    assert (node.only.stage, node.only.image_count) == ("failed", 10)


def test_the_watched_folder_is_read_when_it_has_settled_and_never_changed(tmp_path):
    folder, stop = tmp_path / "incoming" / "patient", Event()
    folder.mkdir(parents=True)
    contents = [as_file(each) for each in slices()]
    for n, content in enumerate([*contents[:9], contents[9][:-40], b"notes"]):
        (folder / str(n)).write_bytes(content)
    with Parts(tmp_path, top="watch = 'incoming'") as node:
        watcher = Watcher(node.config.watch, node.spool, node.config, node.board)
        watcher.look(stop)
        assert node.spool.listed() == []
        watcher.look(stop)
        node.work()
        assert (node.only.stage, node.only.image_count) == ("waiting", 9)
        (folder / "9").write_bytes(contents[9])
        before, node.engine.error = files_in(folder), "no atlas matches"
        watcher.look(stop)
        watcher.look(stop)
        node.work()
        assert (node.only.stage, node.only.image_count) == ("failed", 10)
        node.restart()
        watcher = Watcher(node.config.watch, node.spool, node.config, node.board)
        watcher.look(stop)
        watcher.look(stop)
        assert node.only.stage == "failed"
    assert files_in(folder) == before


def test_a_copy_that_stalls_at_its_start_holds_its_series(tmp_path):
    (tmp_path / "incoming").mkdir()
    for n, content in enumerate([*map(as_file, slices()), b""]):
        (tmp_path / "incoming" / f"{n}.dcm").write_bytes(content)
    with Parts(tmp_path, top="watch = 'incoming'") as node:
        watcher = Watcher(node.config.watch, node.spool, node.config, node.board)
        for _ in range(3):
            watcher.look(Event())
        node.sort()
        assert (node.only.stage, node.only.image_count) == ("waiting", 10)


def copy_to_watched(node, **folders):
    for name, series in folders.items():
        (node.config.watch / name).mkdir(parents=True, exist_ok=True)
        for each in series:
            path = node.config.watch / name / f"{each.PatientID}_{each.InstanceNumber}.dcm"
            path.write_bytes(as_file(each))


def test_a_series_is_not_finished_while_its_folder_has_files_to_take(tmp_path):
    first, second, apart = slices(PatientID="A"), slices(PatientID="B"), slices(PatientID="C")
    with Parts(tmp_path, top="watch = 'incoming'") as node:
        watcher = Watcher(node.config.watch, node.spool, node.config, node.board)
        copy_to_watched(node, busy=[*first[:8], *second], settled=apart)
        watcher.look(Event())
        copy_to_watched(node, busy=first[8:])
        for stages in ["waiting", "waiting", "queued"], ["queued"] * 3:
            watcher.look(Event())
            node.sort()
            assert [each.stage for each in node.spool.listed()] == stages


def test_a_folder_that_cannot_be_listed_is_shown_and_stops_no_other(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    with Parts(tmp_path, top="watch = 'incoming'") as node:
        watcher = Watcher(node.config.watch, node.spool, node.config, node.board)
        copy_to_watched(node, closed=slices(), open=slices())
        monkeypatch.setattr(os, "scandir", scandir)
        watcher.look(Event())
        watcher.look(Event())
        node.sort()
        assert node.only.stage == "queued"
        assert "closed cannot be listed" in str(node.board.faults)


def test_hostile_text_stays_text(node, tmp_path, browser, caplog):
    caplog.set_level("INFO")
    name, climb = "<img src=x onerror=alert(1)>\n\x1b[2J", "../../../outside"
    with dicom_config.disable_value_validation():
        series = slices(PatientName=name, PatientID=climb, SeriesInstanceUID=climb)
        for n, dataset in enumerate(series):
            dataset.SeriesDescription, dataset.SOPInstanceUID = name, f"{climb}{n}"
    node.engine.error = name
    node.receive(series)
    node.work()
    page = Page(node.spool, node.config, node.board)
    page.write(is_running=True)
    browser.get(page.path.as_uri())
    assert browser.find_elements("tag name", "img") == []
    assert r"<img src=x onerror=alert(1)>\n\x1b[2J" in browser.find_element("tag name", "td").text
    assert all(record.getMessage().isprintable() for record in caplog.records)
    assert list(tmp_path.rglob("*outside*")) == []


def test_the_page_of_a_dead_node_says_so(node, browser, monkeypatch):
    node.receive(slices())
    node.work()
    page = Page(node.spool, node.config, node.board)
    for minutes, looks_dead in (0, False), (3, True):
        written = records.now() - timedelta(minutes=minutes)
        monkeypatch.setattr("atlasseg.node.page.now", lambda written=written: written)
        page.write(is_running=True)
        browser.get(page.path.as_uri())
        assert browser.find_element("id", "dead").is_displayed() == looks_dead
    link = browser.find_element("link text", "Report").get_attribute("href")
    assert link == (node.config.out / node.only.name / "report.html").as_uri()
