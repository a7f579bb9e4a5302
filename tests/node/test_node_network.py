"""The node's listener and senders, against peers on loopback."""

import socket
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from dicom_making import compress, noise_image, read, write_enhanced, write_image
from nodes import HOST, Parts, dcmtk, free_port, planning, slices, storescu
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification
from support import wait_until

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Image
from atlasseg.node.network.connections import guard_answers
from atlasseg.node.network.listener import listening
from atlasseg.runtime.errors import InputError


@contextmanager
def listener(folder, **settings):
    with (
        Parts(folder, port=free_port(), **settings) as node,
        listening(node.config.listen, node.config.limits, node.spool, node.board),
    ):
        node.port = node.config.listen.port
        yield node


@pytest.fixture
def node(tmp_path):
    with listener(tmp_path) as parts:
        yield parts


@pytest.fixture
def patient_node(tmp_path, monkeypatch):
    """It ends no connection for being silent."""
    monkeypatch.setattr("atlasseg.node.network.listener._GREETING_S", 3600)
    with listener(tmp_path, rest="[limits]\nidle = '1 h'") as parts:
        yield parts


def call(node, title="CT1", called="ATLASSEG", syntaxes=uid.ExplicitVRLittleEndian, **more):
    entity = AE(title)
    entity.add_requested_context(Verification)
    entity.add_requested_context(uid.CTImageStorage, syntaxes)
    guard_answers(association := entity.associate(HOST, node.port, ae_title=called, **more))
    return association


def is_let_in(node):
    association = call(node)
    is_established = association.is_established
    association.release()
    return is_established


def statuses(association, datasets):
    return [association.send_c_store(each).get("Status") for each in datasets]


def echo(program, node, title="CT1", called="ATLASSEG"):
    """pynetdicom's caller may take a quick rejection for a failure to connect."""
    words = [dcmtk(program, "echoscu"), "-aet", title, "-aec", called, HOST, str(node.port)]
    return subprocess.run(words, capture_output=True, text=True)


def refusals(node):
    return " ".join(what for what, _ in wait_until(lambda: node.board.refusals))


def test_dcmtk_is_answered_only_as_a_listed_caller_that_names_the_node(node, program):
    assert echo(program, node).returncode == 0
    assert "Calling AE Title Not Recognized" in echo(program, node, title="CT2").stderr
    assert "Called AE Title Not Recognized" in echo(program, node, called="PACS").stderr
    assert "'CT2' at 127.0.0.1" in refusals(node)


def test_a_listed_title_from_another_host_is_refused(node):
    assert not call(node, bind_address=("127.0.0.2", 0)).is_established
    assert "'CT1' at 127.0.0.2: it is not among" in refusals(node)


def test_a_port_in_use_is_named(node):
    settings = node.config.listen, node.config.limits, node.spool, node.board
    with pytest.raises(InputError, match=f"port {node.port}"), listening(*settings):
        pass


@pytest.mark.parametrize(
    ("syntax", "option"),
    [
        (None, "-xi"),
        (None, "-xb"),
        (None, "-xd"),
        (uid.RLELossless, "-xr"),
        (uid.JPEGLosslessSV1, "-xs"),
        (uid.JPEGLSLossless, "-xt"),
        (uid.JPEG2000Lossless, "-xv"),
    ],
)
def test_each_syntax_is_read_and_forwarded_unchanged(tmp_path, program, syntax, option):
    voxels, port = noise_image().voxels, free_port()
    image = Image(Grid.from_spacing(voxels.shape, (1, 2, 12), (0, 0, 0)), voxels)
    for path in write_image(tmp_path / "ct", image):
        if syntax:
            compress(path, syntax)
    with listener(tmp_path, send=[port], rest="images = true") as node:
        assert storescu(program, node.port, tmp_path / "ct", "-R", "+C", option).returncode == 0
        stored = read(node.folders.images(node.only.key), contours=False)
        assert np.array_equal(stored.ct.voxels, voxels)
        with planning(port) as got:
            node.work()
    assert [each.Modality for each in got] == [*["CT"] * 4, "RTSTRUCT"]
    images = sorted(got[:4], key=lambda each: each.ImagePositionPatient[2])
    pixels = np.frombuffer(b"".join(each.PixelData for each in images), "<i2")
    assert np.array_equal(pixels, voxels.T.ravel())
    sent = {dcmread(path).SOPInstanceUID for path in (tmp_path / "ct").iterdir()}
    assert {each.SOPInstanceUID for each in images} == sent


def test_an_enhanced_ct_is_queued(node, program, tmp_path):
    write_enhanced(tmp_path / "ct" / "one.dcm", noise_image((8, 8, 12)), list(range(12)))
    assert storescu(program, node.port, tmp_path / "ct", "-R").returncode == 0
    node.sort()
    assert node.only.stage == "queued"


def test_a_lossy_syntax_is_the_last_choice(node):
    association = call(node, syntaxes=[uid.JPEG2000, uid.ExplicitVRLittleEndian])
    association.release()
    assert association.accepted_contexts[1].transfer_syntax == [uid.ExplicitVRLittleEndian]


def test_an_aborted_series_waits_and_one_association_an_image_completes_it(node):
    series, association = slices(), call(node)
    assert statuses(association, series[:8]) == [0] * 8
    association.abort()
    node.sort()
    assert "broke off" in node.only.reason
    for dataset in series[8:]:
        association = call(node)
        assert statuses(association, [dataset]) == [0]
        association.release()
    node.sort()
    assert (node.only.stage, node.only.image_count) == ("queued", 10)


def test_a_caller_may_be_known_to_end_by_an_abort(tmp_path):
    with listener(tmp_path, caller="ends_by_abort = true,") as node:
        association = call(node)
        assert statuses(association, slices()) == [0] * 10
        association.abort()
        wait_until(lambda: not node.only.is_unfinished)


def test_probes_of_the_port_keep_no_caller_out(patient_node):
    node = patient_node
    for _ in range(40):
        with socket.create_connection((HOST, node.port)) as probe:
            probe.shutdown(socket.SHUT_WR)
            probe.recv(1)
    wait_until(lambda: is_let_in(node))


def test_a_caller_that_falls_idle_is_released_and_its_series_goes_on(tmp_path):
    with listener(tmp_path, rest="[limits]\nidle = '77 s'") as node:
        association = call(node)
        assert statuses(association, slices()) == [0] * 10
        # Shortened only now, so that a slow disk cannot end the transfer early.
        associations = (each for each in threading.enumerate() if isinstance(each, Association))
        [ours] = (each for each in associations if each.network_timeout == 77)
        ours.network_timeout = 0.01
        wait_until(lambda: association.is_released and not node.only.is_unfinished)


def test_objects_without_uids_or_too_large_are_refused(tmp_path):
    unplaced, large, huge = slices([0, 5, 10])
    del unplaced.SeriesInstanceUID
    large.PixelData, huge.PixelData = bytes(1_100_000), bytes(9_000_000)
    with listener(tmp_path, rest="[limits]\nobject = '1 MB'") as node:
        assert statuses(call(node), [unplaced, large, huge]) == [0xA900, 0xA700, None]
        assert node.spool.listed() == []


def test_a_length_that_would_fill_the_memory_ends_the_call(patient_node):
    with socket.create_connection((HOST, patient_node.port), timeout=120) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 0xFFFFFFF0))
        assert connection.recv(1) == b""


def test_associations_are_limited_and_their_places_freed(tmp_path, program):
    with listener(tmp_path, rest="[limits]\nassociations = 1") as node:
        first = call(node)
        assert "Local Limit Exceeded" in echo(program, node).stderr
        first.release()
        wait_until(lambda: is_let_in(node))


def test_destinations_are_tracked_apart_and_a_retry_sends_the_same_object(tmp_path):
    up, down = free_port(), free_port()
    with Parts(tmp_path, send=[down, up]) as node, planning(up) as first:
        node.receive(slices())
        node.work()
        assert node.only.stage == "sending"
        assert "cannot be reached" in node.board.faults[f"PLANNING at {HOST}:{down}"]
        node.restart()
        with planning(down, answer=lambda _: 0xB000) as second:
            node.work()
        assert (node.only.stage, node.board.faults, len(first)) == ("sent", {}, 1)
        assert second == first
        warnings = [each.warning for each in node.only.receipts.values()]
        assert warnings == ["", "it answered with the status 0xB000"]


def test_a_refused_set_is_shown_and_tried_again_without_holding_up_the_next(tmp_path):
    port, refused = free_port(), {"A"}
    with (
        Parts(tmp_path, send=[port]) as node,
        planning(port, lambda dataset: 0xA700 * (dataset.PatientID in refused)) as got,
    ):
        node.receive([*slices(PatientID="A"), *slices(PatientID="B")])
        node.work()
        node.send(after_s=-1000)
        assert "0xA700" in str(node.board.faults)
        refused.clear()
        node.send()
        assert [each.PatientID for each in got] == ["A", "B", "A"]
        assert ({each.stage for each in node.spool.listed()}, node.board.faults) == ({"sent"}, {})


def test_a_destination_that_hangs_holds_up_no_other_nor_the_stop(tmp_path):
    port = free_port()
    with (
        socket.create_server((HOST, 0)) as silent,
        Parts(tmp_path, send=[silent.getsockname()[1], port]) as node,
        planning(port) as got,
    ):
        node.receive(slices())
        node.sort()
        node.contour()
        stop = threading.Event()
        threads = [threading.Thread(target=sender.run, args=[stop]) for sender in node.senders]
        for thread in threads:
            thread.start()
        with silent.accept()[0] as hanging:
            hanging.recv(1)
            wait_until(lambda: node.only.receipts)
            stop.set()
            node.senders[0].hang_up()
            for thread in threads:
                thread.join(20)
        assert not any(thread.is_alive() for thread in threads)
        assert (len(got), node.only.stage) == (1, "sending")


@pytest.fixture(scope="module")
def keys(program, tmp_path_factory):
    """Self-signed certificates. The last is for another host."""
    folder = tmp_path_factory.mktemp("keys")
    for name, address in {"node": HOST, "peer": HOST, "stranger": "127.0.0.9"}.items():
        words = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
        files = f"-addext subjectAltName=IP:{address} -keyout {name}.key -out {name}.pem"
        call = [program("openssl"), *words.split(), *files.split()]
        subprocess.run(call, cwd=folder, check=True, capture_output=True)
    return folder


def tls_table(keys, table, trusted="peer"):
    files = {"trust": f"{trusted}.pem", "certificate": "node.pem", "key": "node.key"}
    return f"[{table}.tls]\n" + "".join(f"{k} = '{keys / name}'\n" for k, name in files.items())


def context(keys, name, purpose):
    made = ssl.create_default_context(purpose, cafile=keys / "node.pem")
    made.verify_mode = ssl.CERT_REQUIRED
    if name:
        made.load_cert_chain(keys / f"{name}.pem", keys / f"{name}.key")
    return made


def test_with_tls_only_a_trusted_certificate_gets_in(tmp_path, keys):
    with (
        listener(tmp_path, rest=tls_table(keys, "listen")) as node,
        socket.create_connection((HOST, node.port)),  # One that is silent holds up nobody.
    ):
        assert not call(node).is_established
        for name in None, "stranger", "peer":
            association = call(node, tls_args=(context(keys, name, ssl.Purpose.SERVER_AUTH), HOST))
            assert association.is_established == (name == "peer")
        assert statuses(association, slices()) == [0] * 10
        association.release()


@pytest.mark.parametrize(
    ("shown", "trusted", "count"),
    [("peer", "peer", 1), ("node", "peer", 0), ("stranger",) * 2 + (0,)],
)
def test_with_tls_a_set_goes_only_to_a_trusted_host(tmp_path, keys, shown, trusted, count):
    port = free_port()
    with (
        Parts(tmp_path, send=[port], rest=tls_table(keys, "send", trusted)) as node,
        planning(port, tls=context(keys, shown, ssl.Purpose.CLIENT_AUTH)) as got,
    ):
        node.receive(slices())
        node.work()
    assert len(got) == count
