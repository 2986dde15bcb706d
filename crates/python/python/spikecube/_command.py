"""The `spikecube` command: the Rust one, which here can also open what SpikeInterface reads."""

import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _native
from ._checks import require


def open_other(formats: list[tuple[str, Path]], stream: str | None, has_layout: bool) -> _native.Reader:
    """The command calls this for a recording that it cannot read itself."""
    try:
        require("spikeinterface", f"the {formats[0][0]} format", extra="formats")
    except ModuleNotFoundError as missing:
        raise ValueError(str(missing)) from None
    from ._formats import open_by_name

    return open_by_name(formats, stream, has_layout).reader


def main() -> NoReturn:
    """Runs the command in `sys.argv`, and ends the process."""
    # Python would act on Ctrl-C only once the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.command(["spikecube", *sys.argv[1:]])
