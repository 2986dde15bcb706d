"""The `spikecube` command that SPIKECUBE_BIN names, and the folders that other variables name."""

import os
import subprocess
from pathlib import Path

import pytest


def named_by(variable: str) -> Path:
    """The path in an environment variable. Without it the test is skipped, except in CI."""
    if not os.environ.get(variable):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"set {variable}")
    return Path(os.environ[variable]).resolve()


def spikecube(*arguments: object) -> None:
    """Runs a command on the device in SPIKECUBE_DEVICE, or else the host. It must succeed."""
    device = os.environ.get("SPIKECUBE_DEVICE") or "host"
    subprocess.run([named_by("SPIKECUBE_BIN"), *map(str, arguments), "--device", device], check=True)
