"""Runs the real binary on a port and a data directory of its own."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2

from mocks.api import Json

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))
BINARY = TARGET / "debug/greenroom"
TIMEOUT_SECONDS = 60


def key_of(user: str) -> str:
    """Returns the API key of a test user."""
    return f"a-key-for-tests-that-belongs-to-{user}"


@dataclass
class Gateway:
    """A running gateway."""

    url: str
    admin_key: str

    def admin(self, path: str, **query: str) -> Json:
        headers = {"Authorization": f"Bearer {self.admin_key}"}
        url = f"{self.url}/admin/api/{path}"
        reply = httpx2.get(url, params=query, headers=headers, timeout=TIMEOUT_SECONDS)
        body: Json = reply.raise_for_status().json()
        return body

    def usage_by_model(self, requests: int) -> dict[str, Json]:
        """Returns the usage once that many requests are on record, as a stream may be charged after
        its client has the end.
        """
        today = datetime.now(UTC).date()
        days = {"from": str(today - timedelta(days=1)), "to": str(today + timedelta(days=1))}
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            rows = self.admin("usage", by="model", **days)["rows"]
            if sum(row["requests"] for row in rows) >= requests:
                return {row["model"]: row for row in rows}
            assert time.monotonic() < deadline, rows
            time.sleep(0.02)


@contextmanager
def running(config: Json, folder: Path, variables: dict[str, str] | None = None) -> Iterator[Gateway]:
    """Runs a gateway with this config until the block ends. `variables` replace the whole environment."""
    file, data, log = folder / "config.json", folder / "data", folder / "gateway.log"
    file.write_text(json.dumps(config))
    arguments: list[str | Path] = ["serve", "--config", file, "--listen", "127.0.0.1:0", "--data-dir", data]
    command = [BINARY, *arguments]
    env = {**(os.environ if variables is None else variables), "no_proxy": "*"}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            assert process.stdout
            banner = process.stdout.readline().decode()
            assert banner, log.read_text()
            yield Gateway(banner.split()[-1], (data / "admin.key").read_text().strip())
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0 and "panicked" not in log.read_text(), log.read_text()
