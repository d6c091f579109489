"""Exchanges JSON lines with the parent process over stdout and stdin. The process exits when stdin closes."""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

_original_stdout = sys.stdout
_input_lines: SimpleQueue[str] = SimpleQueue()
_call_lock = threading.Lock()


def open_pipe() -> dict[str, Any]:
    """Returns the parent's first message, and redirects all other output to the log."""
    sys.stdout = sys.stderr
    threading.Thread(target=_read_input, daemon=True).start()
    return dict(json.loads(_input_lines.get()))


def send_message(message: dict[str, Any]) -> None:
    print(json.dumps(message), file=_original_stdout, flush=True)


def call_parent(call: str, **arguments: Any) -> Any:
    """Makes the remote procedure call named `call`, and returns its result."""
    with _call_lock:
        send_message({"call": call, **arguments})
        response = json.loads(_input_lines.get())
    if "result" not in response:
        raise RuntimeError(f"The call '{call}' failed in the hitl process.")
    return response["result"]


def _read_input() -> None:
    for line in os.fdopen(0, closefd=False):  # not sys.stdin, whose lock the interpreter acquires at exit
        _input_lines.put(line)
    os._exit(0)
