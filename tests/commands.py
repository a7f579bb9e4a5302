"""Runs the `atlasseg` command.

Starting Python and a cluster takes longer than most of what the tests ask of them. So `run` stays
in this process, and its tasks go to one local worker that is started once.
"""

import copy
import io
import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import dask.config
import pytest

from atlasseg.cli import app, terminal
from atlasseg.runtime.cluster import tasks
from atlasseg.runtime.cluster.local import local_client

AT_THE_END = ExitStack()


@dataclass(frozen=True)
class Done:
    returncode: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr


def command(*arguments):
    return [sys.executable, "-m", "atlasseg", *map(str, arguments)]


def run(*arguments, expect=0):
    """The command's own `main`, in this process and on the shared worker."""
    out, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.object(sys, "argv", ["atlasseg", *map(str, arguments)]),
        _process_left_as_it_was(),
        shared_worker(),
        redirect_stdout(out),
        redirect_stderr(errors),
        pytest.raises(SystemExit) as ending,
    ):
        app.main()
    texts = (stream.buffer.getvalue().decode().replace("\r\n", "\n") for stream in (out, errors))
    return _checked(Done(ending.value.code, *texts), expect)


def run_apart(*arguments, expect=0):
    """The command in a process of its own, with its own workers."""
    done = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    return _checked(Done(done.returncode, done.stdout, done.stderr), expect)


def _checked(done, expect):
    assert "Traceback" not in done.text, done.text
    assert done.returncode == expect, done.text
    return done


@contextmanager
def _process_left_as_it_was():
    log, messages = logging.getLogger("atlasseg"), terminal._MESSAGES
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(log.setLevel, log.level)
        stack.callback(messages.setLevel, messages.level)
        stack.callback(log.removeHandler, messages)
        yield


def shared_worker():
    """Within this, a local cluster of any size is the shared one. No task may change it."""
    return patch.object(tasks, "local_client", _borrowed)


def _borrowed(workers, as_threads=False):
    """A worker that had just been started would be in the caller's folder."""
    _shared_client().run(os.chdir, Path.cwd())
    return nullcontext(_shared_client())


@cache
def _shared_client():
    settings = copy.deepcopy(dask.config.config)
    with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
        client = AT_THE_END.enter_context(local_client(1))
    # A local cluster keeps its own Dask settings in force, and other tests must not see them.
    dask.config.config.clear()
    dask.config.config.update(settings)
    return client
