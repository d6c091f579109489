import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import find_free_port


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real server. It refuses to run as root."""
    binary_directory = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user_options, port = {"user": "nobody"} if os.getuid() == 0 else {}, find_free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        if user_options:
            shutil.chown(directory, **user_options)

        def run(program, *arguments):
            command = [binary_directory / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, cwd=directory, stdout=subprocess.DEVNULL, **user_options)

        run("initdb", "-U", "hitl", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync")
        run("pg_ctl", "start", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F")
        yield f"postgresql://hitl@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")
