"""Sets up and runs an agent, with a home of its own and nothing to reach but loopback."""

import json
import os
import platform
import shutil
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from gateway import BINARY
from mocks.api import Json

from .task import Step, Task

PACKAGES = Path(__file__).parents[2] / "agents/node_modules"
PLATFORM = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
# The agent is set up with this key, and runs after it has been replaced.
FORMER_KEY = "a-key-that-has-since-been-replaced"
TIMEOUT_SECONDS = 120


class Agent(ABC):
    """One user's installation of an agent."""

    name: str
    """Its name for `greenroom connect`."""
    command: str
    program: Path
    steps: list[Step]

    def __init__(self, folder: Path) -> None:
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "agents run only with loopback alone to reach, as in tests/interop/run"
        self.folder, self.home = folder, folder / "home"
        (folder / "bin").mkdir()
        (folder / "bin" / self.command).symlink_to(self.program)
        (folder / "bin/node").symlink_to(shutil.which("node") or "node")
        self.write(".profile", "")

    @abstractmethod
    def install(self, snippet: str, models: str | None) -> None:
        """Does with the snippets for MCP and for models what their instructions say."""

    @abstractmethod
    def arguments(self, prompt: str) -> list[str]:
        """Returns the arguments with which it does one task without asking for permission."""

    def write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def shell(self, script: str, arguments: list[str], key: str, folder: Path) -> tuple[int, str]:
        """Runs a script in a shell that has read the user's profile. Returns its exit code and output."""
        env = {"HOME": str(self.home), "PATH": f"{self.folder}/bin:/usr/bin:/bin", "GREENROOM_KEY": key}
        command = ["sh", "-c", f". ~/.profile\n{script}", "sh", *arguments]
        log = self.folder / "output.log"
        with (
            log.open("w") as output,
            subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process,
        ):
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TIMEOUT_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, log.read_text()

    def connect(self, *arguments: str) -> None:
        """Sets the agent up by what `greenroom connect` prints for these arguments."""
        command = [str(BINARY), "connect", self.name, "--json", *arguments]
        printed: Json = json.loads(subprocess.check_output(command, env={"GREENROOM_KEY": FORMER_KEY}))
        self.install(printed["snippet"], printed["models"] and printed["models"]["snippet"])

    def new_task(self, steps: list[Step] | None = None) -> Task:
        shutil.rmtree(self.folder / "work", ignore_errors=True)
        return Task(self.folder / "work", steps or self.steps)

    def run(self, task: Task, prompt: str, key: str, *options: str) -> tuple[int, str]:
        return self.shell(f'exec {self.command} "$@"', [*self.arguments(prompt), *options], key, task.folder)

    def files_with(self, text: str) -> list[Path]:
        """Returns the files in the user's home that hold this text."""
        return [
            path for path in self.home.rglob("*") if is_plain(path) and text.encode() in path.read_bytes()
        ]


def is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
