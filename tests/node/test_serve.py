"""The whole command, between DCMTK's storescu and storescp."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from dicom_making import read
from nodes import EXAMPLE_SITE, HOST, free_port, node, planning, storescp, storescu, write_config
from other_programs import validator_errors
from pydicom import dcmread
from pynetdicom import AE
from support import linked, phantom, result_of, run, wait_until

from atlasseg.formats.dicom.ct.writer import write_ct
from atlasseg.metrics.scores import dice
from atlasseg.node.network.connections import guard_answers


def stages(folder):
    records = (json.loads(path.read_bytes()) for path in folder.glob("spool/*/series.json"))
    return [record["stage"] for record in records]


def have_ended(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


def test_a_ct_comes_back_as_segment_contours_it(tmp_path, program, library, patient, contoured):
    port, destination, got = free_port(), free_port(), tmp_path / "planning"
    config = write_config(tmp_path, port, [destination], "workers = 1", "", library, "0.2 s")
    with storescp(program, destination, got), node(config, port) as process:
        assert storescu(program, port, patient / "ct", title="CT2").returncode != 0
        assert storescu(program, port, patient / "ct").returncode == 0
        wait_until(lambda: stages(tmp_path) in (["sent"], ["failed"]), 600)
        children = process.children(recursive=True)
    printed = (tmp_path / "printed.txt").read_text()
    assert process.returncode == 0 or sys.platform == "win32"
    assert "Traceback" not in printed
    wait_until(lambda: have_ended(children))
    [arrived], [folder] = got.iterdir(), (p.parent for p in tmp_path.glob("results/*/result.json"))
    assert dcmread(arrived) == dcmread(folder / "rtstruct.dcm")
    assert validator_errors(program, arrived) == []
    assert {path.name for path in folder.iterdir()} == {path.name for path in contoured.iterdir()}
    assert result_of(folder)["organs"] == result_of(contoured)["organs"]
    for path in contoured.glob("structures/*"):
        assert (folder / "structures" / path.name).read_bytes() == path.read_bytes()
    assert f"{folder.name}/report.html" in (tmp_path / "results" / "index.html").read_text("utf-8")


def test_an_unusable_library_ends_the_node(data, tmp_path):
    """It needs no real data, but takes too long for every run."""
    (tmp_path / "library").mkdir()
    config = write_config(tmp_path, free_port(), top="workers = 1")
    assert "no usable atlas" in run("serve", "--config", config, expect=2).stderr


def test_a_real_ct_gives_a_valid_structure_set(data, archive, tmp_path, program):
    port, destination, got = free_port(), free_port(), tmp_path / "planning"
    linked(tmp_path / "library", data / "pddca", sorted(p.name for p in data.glob("pddca/0*"))[:3])
    config = write_config(tmp_path, port, [destination], "recipe = 'fast'", quiet="1 s")
    case = archive("head-neck")
    with storescp(program, destination, got), node(config, port):
        assert storescu(program, port, case / "ct").returncode == 0
        wait_until(lambda: stages(tmp_path) in (["sent"], ["failed"]), 300)
    [arrived] = got.iterdir()
    assert validator_errors(program, arrived) == []
    shutil.copytree(case / "ct", got / "ct")
    ours = {each.name: each.mask for each in read(got).structures}
    theirs = next(s.mask for s in read(case).structures if "mandible" in s.name.lower())
    assert dice(ours["Bone_Mandible"], theirs) > 0.7


def test_late_slices_replace_the_result_and_another_encoding_does_not(
    data, library, patient, tmp_path, program
):
    """It needs no real data, but takes too long for every run."""
    port, destination, got = free_port(), free_port(), tmp_path / "planning"
    config = write_config(tmp_path, port, [destination], "recipe = 'fast'", "", library, "0.5 s")
    short = shutil.copytree(patient / "ct", tmp_path / "short")
    for path in sorted(short.iterdir())[-10:]:
        path.unlink()
    with storescp(program, destination, got), node(config, port):
        for folder, syntax in (short, "-xe"), (patient / "ct", "-xe"), (patient / "ct", "-xi"):
            assert storescu(program, port, folder, syntax).returncode == 0
            wait_until(lambda: stages(tmp_path) == ["sent"])
    assert "already done" in (tmp_path / "printed.txt").read_text()
    [result] = tmp_path.glob("results/*/rtstruct.dcm")
    first, second = map(dcmread, sorted(got.iterdir(), key=lambda path: path.stat().st_mtime))
    assert first.SOPInstanceUID != second.SOPInstanceUID == dcmread(result).SOPInstanceUID


def test_an_aborted_transfer_gives_a_set_only_if_the_scan_holds_every_organ(
    data, library, patient, tmp_path
):
    """It needs no real data, but takes too long for every run."""
    port, destination = free_port(), free_port()
    top = f"recipe = 'fast'\nsite = '{EXAMPLE_SITE}'"
    config = write_config(tmp_path, port, [destination], top, "", library, "0.2 s")
    series = sorted(map(dcmread, patient.glob("ct/*")), key=lambda d: d.ImagePositionPatient[2])
    scanner = AE("CT1")
    scanner.add_requested_context(series[0].SOPClassUID)
    with planning(destination) as got, node(config, port):
        for part, stage, count in (series[:50], "failed", 0), (series[50:], "sent", 1):
            guard_answers(association := scanner.associate(HOST, port, ae_title="ATLASSEG"))
            assert {association.send_c_store(each).Status for each in part} == {0}
            association.abort()
            wait_until(lambda: stages(tmp_path) in (["sent"], ["failed"]))
            assert (stages(tmp_path), len(got)) == ([stage], count)
    [path] = tmp_path.glob("results/*/result.json")
    result = result_of(path.parent)
    assert "broke off" in result["notices"][0]
    assert "SpinalCord_PRV05" in result["organs"]
    assert "failed" not in {each["status"] for each in result["organs"].values()}


def test_20_series_arrive_through_two_kills_and_an_outage(data, library, tmp_path, program):
    """It needs no real data, but takes too long for every run."""
    port, destination, got = free_port(), free_port(), tmp_path / "planning"
    top = "recipe = 'fast'\norgans = ['Bone_Mandible']"
    config = write_config(tmp_path, port, [destination], top, atlases=library, quiet="1 s")
    cases = {seed: tmp_path / f"case_{seed}" for seed in range(200, 220)}
    series = {seed: write_ct(phantom(seed).ct, folder) for seed, folder in cases.items()}

    def send(folder):
        """As a scanner does, until the whole series has gone through."""
        wait_until(lambda: storescu(program, port, folder).returncode == 0, 300)

    def kill_when(condition):
        with node(config, port) as process:
            wait_until(condition, 300)
            children = process.children(recursive=True)
            process.kill()
        wait_until(lambda: have_ended(children), 30)

    with ThreadPoolExecutor(4) as senders:
        sending = senders.map(send, cases.values())
        kill_when(lambda: len(list(tmp_path.glob("spool/*/images/*"))) > 550)
        kill_when(
            lambda: stages(tmp_path).count("sending") >= 5 and "contouring" in stages(tmp_path)
        )
        with node(config, port):
            wait_until(lambda: stages(tmp_path).count("sending") >= 8, 300)
            with storescp(program, destination, got):
                wait_until(lambda: stages(tmp_path) == ["sent"] * 20, 300)
        list(sending)
    paths = list(got.iterdir())
    arrived = {dcmread(path).PatientID: path for path in paths}
    assert len(paths) == len(arrived) == 20
    for seed, folder in cases.items():
        path = shutil.copy(arrived[series[seed].file.text("PatientID")], folder)
        frame = dcmread(path).ReferencedFrameOfReferenceSequence[0]
        [referred] = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence
        images = {each.ReferencedSOPInstanceUID for each in referred.ContourImageSequence}
        assert images == series[seed].uids("SOPInstanceUID")
        # Each phantom lies somewhere else, so another's contours would miss.
        [mandible] = read(folder).structures
        assert dice(mandible.mask, phantom(seed).masks["Bone_Mandible"]) > 0.8
