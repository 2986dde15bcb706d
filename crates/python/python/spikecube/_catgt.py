"""Whether CatGT has aligned a SpikeGLX file's channels in time. The rules are those of `catgt.rs` in spikecube-io."""

import re
from pathlib import Path
from typing import Literal

Alignment = Literal["unaligned", "assumed", "aligned"]

# Version 2.2 began to align by default. These options went with it, and these came with it or later.
_RETIRED = {"-aphipass", "-aplopass", "-lfhipass", "-lflopass", "-gblexcl"}
_NEWER = {"-apfilter", "-lffilter", "-gtlist", "-xa", "-xd", "-xia", "-xid", "-bf", "-startsecs", "-save", "-loccar_um"}
# In these years a command with none of them may be from either side of 2.2.
_YEARS_IN_DOUBT = range(2021, 2023)


def _of_first_pass(options: set[str], year: int | None) -> Alignment:
    if "-no_tshift" in options:
        return "unaligned"
    if "-tshift" in options or options & _NEWER:
        return "aligned"
    if options & _RETIRED or (year is not None and year < _YEARS_IN_DOUBT.start):
        return "unaligned"
    if year in _YEARS_IN_DOUBT:
        # -gbldmx went in 2.2, and came back in 3.8.
        return "unaligned" if "-gbldmx" in options else "assumed"
    return "aligned"


def _of_file(meta: Path) -> Alignment:
    lines = (line.partition("=") for line in meta.read_text("utf-8-sig", errors="replace").splitlines())
    values = {key.strip(): value.strip() for key, _, value in lines}
    made = values.get("fileCreateTime", "")[:4]
    found: set[Alignment] = set()
    was_joined = False
    for command in (value for key, value in values.items() if key.startswith("catGTCmdline")):
        words = re.split("[ <>]", command)
        options = {word.partition("=")[0] for word in words}
        # A pass over CatGT's own output leaves the samples as they are, and supercat deletes the first pass's command.
        if "-supercat" in options:
            was_joined = True
        elif "-t=cat" not in words:
            found.add(_of_first_pass(options, int(made) if made.isdecimal() else None))
    if "aligned" in found:
        return "aligned"
    return "assumed" if "assumed" in found or (was_joined and not found) else "unaligned"


def alignments(source: Path, stream: str) -> set[Alignment]:
    """Those of a data file, or of the files of a stream such as `imec0.ap` under a folder."""
    metas = source.rglob(f"*{stream}.meta") if source.is_dir() else [source.with_suffix(".meta")]
    found = {_of_file(meta) for meta in metas if meta.is_file() and not meta.name.startswith(".")}
    if found:
        return found
    # A saved copy may outlive its source, of which only the names that CatGT gives are then left.
    is_output = any(part.startswith(("catgt_", "supercat_")) or "_tcat." in part for part in source.parts[-3:])
    return {"assumed" if is_output else "unaligned"}
