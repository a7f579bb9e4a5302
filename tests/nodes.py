"""Nodes for the tests: their parts in this process, or the whole command with DCMTK round it."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from io import BytesIO
from itertools import count
from pathlib import Path
from socketserver import BaseServer
from threading import Event, Thread

import numpy as np
import psutil
from dicom_making import ct_slice, save, structure_set
from pydicom import dcmread, uid
from pydicom.dataset import FileMetaDataset
from pynetdicom import AE, evt
from support import command, wait_until

from atlasseg.contouring.results import CaseResult
from atlasseg.node.board import Board
from atlasseg.node.config import read_config
from atlasseg.node.engine.foreman import Foreman
from atlasseg.node.network.sender import Sender
from atlasseg.node.sorting import Sorter
from atlasseg.node.spool.arrival import Arrival
from atlasseg.node.spool.folders import open_folders
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.transfer import Transfer
from atlasseg.runtime.errors import AtlassegError
from atlasseg.runtime.output.folder import OutputFolder

HOST = "127.0.0.1"
EXAMPLE_SITE = files("atlasseg.anatomy") / "head_and_neck_site.toml"
_PORTS = count(10_000 + os.getpid() % 200 * 100)


def free_port():
    """Never one that the system, or another test process, could hand out before it is used."""
    return next(filter(_is_free, _PORTS))


def _is_free(port):
    with suppress(OSError), socket.socket() as probe:
        probe.bind((HOST, port))
        return True
    return False


def write_config(
    folder, port=11112, send=(), top="", rest="", atlases="library", quiet="30 s", caller=""
):
    """`send` are ports. `rest` follows the last of their tables, or else [listen]."""
    text = f"atlases = ['{atlases}']\nout = 'results'\nquiet = '{quiet}'\n{top}\n"
    text += f"[listen]\nae_title = 'ATLASSEG'\nport = {port}\n"
    text += f"callers = [{{ {caller} ae_title = 'CT1', host = '{HOST}' }}]\n"
    for each in send:
        text += f"[[send]]\nae_title = 'PLANNING'\nhost = '{HOST}'\nport = {each}\n"
    (folder / "node.toml").write_text(text + rest, encoding="utf-8")
    return folder / "node.toml"


def slices(heights=range(0, 50, 5), numbers=None, **attributes):
    """A small series of a new patient, numbered from 1."""
    shared = {"SeriesInstanceUID": uid.generate_uid(None), "SliceThickness": 5, **attributes}
    shared.setdefault("PatientID", shared["SeriesInstanceUID"][-8:])
    series = [ct_slice(np.full((8, 8), z), (0, 0, z), **shared) for z in heights]
    for dataset, number in zip(series, numbers or range(1, len(series) + 1), strict=True):
        dataset.InstanceNumber = number
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return series


def as_file(dataset):
    stream = BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


class StandIn:
    """In place of the contouring process. Its structure set counts the images that it saw."""

    def __init__(self):
        self.orders, self.starts, self.meanwhile, self.error = [], 0, lambda: None, ""
        self.organs = {}

    def __call__(self, config, stop):
        self.config, self.stop, self.starts = config, stop, self.starts + 1
        return self

    def warm(self):
        pass

    close = warm

    def rest(self):
        self.stop.set()

    def contour(self, order):
        self.orders.append(order)
        images = [dcmread(path) for path in order.images.iterdir()]
        [patient] = {each.PatientID for each in images}
        self.meanwhile()
        if self.stop.is_set():
            raise AtlassegError("the node is stopping")
        with OutputFolder(self.config.out).folder(order.name) as folder:
            made = structure_set({}, PatientID=patient, SeriesNumber=len(images))
            save(made, folder / "rtstruct.dcm", uid.ImplicitVRLittleEndian)
        return CaseResult(
            case=order.name, error=self.error, organs=self.organs, inputs_digest="some"
        )


class _Unhurried(Event):
    def wait(self, timeout=None):
        return self.is_set()


class Parts(ExitStack):
    """A node with no threads: each step is taken when a test says so."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.config = read_config(write_config(folder, **settings))
        self.config.out.mkdir(exist_ok=True)
        self.folders, self.engine = self.enter_context(open_folders(self.config.spool)), StandIn()
        self.restart()

    def restart(self):
        """As after a kill: all that is left is on the disk."""
        self.spool, self.board = Spool(self.folders, self.config), Board()
        self.senders = [Sender(d, self.spool, self.config, self.board) for d in self.config.send]

    def receive(self, datasets, finish=True):
        transfer = Transfer(self.spool, "CT1")
        for dataset in datasets:
            transfer.store(Arrival.of(as_file(dataset), self.config.limits.object_bytes))
        if finish:
            transfer.finish()
        return transfer

    def sort(self, after_s=31):
        Sorter(self.spool, self.config).sort_due(time.monotonic() + after_s)

    def contour(self):
        Foreman(self.spool, self.config, self.board, self.engine).run(_Unhurried())

    def send(self, after_s=1000):
        for sender in self.senders:
            sender.send_due(time.monotonic() + after_s, Event())

    def work(self):
        self.sort()
        self.contour()
        self.send()

    @property
    def only(self):
        [series] = self.spool.listed()
        return series


@contextmanager
def planning(port, answer=lambda dataset: 0, tls=None, syntaxes=uid.ImplicitVRLittleEndian):
    """A destination in this process. Gives all that it was sent."""
    entity, got = AE("PLANNING"), []
    for kind in uid.RTStructureSetStorage, uid.CTImageStorage:
        entity.add_supported_context(kind, syntaxes)

    def store(event):
        got.append(event.dataset)
        return answer(event.dataset)

    server = entity.make_server(
        (HOST, port), ssl_context=tls, evt_handlers=[(evt.EVT_C_STORE, store)]
    )
    thread = Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield got
    finally:
        BaseServer.shutdown(server)
        server.server_close()


def dcmtk(program, name):
    """pynetdicom installs scripts of the same names, so DCMTK's are found beside another of its."""
    return shutil.which(name, path=Path(program("dcmdump")).parent)


def wait_for_port(port):
    def is_open():
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True

    wait_until(is_open)


@contextmanager
def running(call, port, log):
    """A server that is listening, until the block ends."""
    with log.open("ab") as file, psutil.Popen(call, stdout=file, stderr=file) as process:
        try:
            wait_for_port(port)
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def node(config, port):
    return running(command("serve", "--config", config), port, config.with_name("printed.txt"))


def storescp(program, port, folder):
    """Each object gets a file of its own, even if it comes twice."""
    folder.mkdir(exist_ok=True)
    call = [dcmtk(program, "storescp"), "+uf", "-od", str(folder), str(port)]
    return running(call, port, folder.with_suffix(".txt"))


def storescu(program, port, folder, *options, title="CT1"):
    call = [dcmtk(program, "storescu"), "-aet", title, "-aec", "ATLASSEG", "+sd", *options]
    return subprocess.run([*call, HOST, str(port), folder], capture_output=True, text=True)
