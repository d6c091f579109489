"""A long-lived subprocess for compute-intensive work. It can be killed, and it exits with its parent."""

import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple, cast

from scheduler.errors import WorkerError

_STDIN_DESCRIPTOR = 0
_STDERR_DESCRIPTOR = 2
_NICENESS = 5  # gives the raters' HTTP requests priority over the worker


class _ChildProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection


class Worker:
    """Runs picklable callables one at a time. The process starts on demand, and again after a timeout or crash."""

    def __init__(self) -> None:
        self._call_lock = threading.Lock()
        self._lifecycle_lock = threading.Lock()
        self._child: _ChildProcess | None = None
        self.closed = False

    def run[T](self, function: Callable[[], T], *, timeout_seconds: float) -> T:
        """Returns the result of `function` or re-raises its exception. Raises `WorkerError` on a timeout or crash."""
        with self._call_lock:
            connection = self._get_connection()
            try:
                connection.send(function)
                if not connection.poll(timeout_seconds):
                    self._kill_process()
                    raise WorkerError(f"The worker timed out after {timeout_seconds:g} seconds and was killed.")
                succeeded, result_or_error = connection.recv()
            except EOFError, OSError:
                self._kill_process()
                raise WorkerError("The worker process died, possibly because it ran out of memory.") from None
        if not succeeded:
            raise result_or_error
        return cast(T, result_or_error)

    def close(self) -> None:
        """Kills the process, including any call in progress. May be called from another thread."""
        self.closed = True
        self._kill_process()

    def _get_connection(self) -> Connection:
        with self._lifecycle_lock:
            if self.closed:
                raise WorkerError("The worker is closed.")
            if self._child is None:
                self._child = _start_child_process()
            return self._child.connection

    def _kill_process(self) -> None:
        with self._lifecycle_lock:
            if self._child is not None:
                process = self._child.process
                self._child = None
                process.kill()
                process.communicate()


def _start_child_process() -> _ChildProcess:
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(child_socket.fileno())],
            stdin=subprocess.PIPE,
            stdout=_STDERR_DESCRIPTOR,  # standard output is reserved for the parent's results
            pass_fds=[child_socket.fileno()],
            start_new_session=True,  # only the parent receives Ctrl-C
        )
    return _ChildProcess(process, Connection(parent_socket.detach()))


def _exit_with_parent() -> None:
    os.read(_STDIN_DESCRIPTOR, 1)  # returns at end of file, however the parent exited
    os._exit(0)


def _serve_calls(connection: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.nice(_NICENESS)
    while True:
        try:
            function = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, function()))
        except Exception as error:
            error.add_note(traceback.format_exc())
            connection.send((False, error))


if __name__ == "__main__":
    _serve_calls(Connection(int(sys.argv[1])))
