//! What CatGT has done to a file, from the commands that it leaves in the `.meta`.
//!
//! The Python package's `_catgt.py` applies the same rules to a recording that comes through SpikeInterface.

use super::meta::Meta;

/// Options that went in version 2.2, which began to align by default.
const RETIRED_OPTIONS: [&str; 5] = ["-aphipass", "-aplopass", "-lfhipass", "-lflopass", "-gblexcl"];

/// Options that came with version 2.2 or later.
const NEWER_OPTIONS: [&str; 11] =
    ["-apfilter", "-lffilter", "-gtlist", "-xa", "-xd", "-xia", "-xid", "-bf", "-startsecs", "-save", "-loccar_um"];

/// The years in which a command with none of those may be from either side of 2.2. The `.meta` names no version.
const YEARS_IN_DOUBT: [u32; 2] = [2021, 2022];

/// Whether the channels were aligned in time, from the least sure that they were to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alignment {
    Unaligned,
    /// They were if CatGT ran at its defaults; this is why that is not known.
    Assumed(&'static str),
    Aligned,
}

pub(super) fn alignment(meta: &Meta) -> Alignment {
    // CatGT puts the time of its own run here.
    let year = meta.get("fileCreateTime").and_then(|time| time.get(..4)?.parse().ok());
    let commands: Vec<_> = meta.values_with_prefix("catGTCmdline").collect();
    let is_supercat = |command: &&str| has_option(command, "-supercat");
    // A pass over CatGT's own output joins files or extracts events, and leaves the samples as they are.
    let first_passes = commands.iter().filter(|command| !is_supercat(command) && !has_option(command, "-t=cat"));
    match first_passes.map(|command| of_first_pass(command, year)).max() {
        Some(alignment) => alignment,
        None if commands.iter().any(is_supercat) => Alignment::Assumed("supercat has deleted the first pass's command"),
        None => Alignment::Unaligned,
    }
}

fn of_first_pass(command: &str, year: Option<u32>) -> Alignment {
    let has = |option: &&str| has_option(command, option);
    if has(&"-no_tshift") {
        return Alignment::Unaligned;
    }
    if has(&"-tshift") || NEWER_OPTIONS.iter().any(has) {
        return Alignment::Aligned;
    }
    let [first, last] = YEARS_IN_DOUBT;
    match year {
        _ if RETIRED_OPTIONS.iter().any(has) => Alignment::Unaligned,
        // -gbldmx went in 2.2, and came back in 3.8.
        Some(year) if year < first || (year <= last && has(&"-gbldmx")) => Alignment::Unaligned,
        Some(year) if year <= last => Alignment::Assumed("before version 2.2 it needed -tshift"),
        _ => Alignment::Aligned,
    }
}

/// Whether `option` is a whole word of the command, alone or before `=`, and not a part of a path.
fn has_option(command: &str, option: &str) -> bool {
    let mut rests = command.split([' ', '<', '>']).filter_map(|word| word.strip_prefix(option));
    rests.any(|rest| rest.is_empty() || rest.starts_with('='))
}

/// When the recording began. Each pass of CatGT moves `fileCreateTime` to `fileCreateTime_original`, so a second loses it.
pub(super) fn recorded_at<'a>(meta: &Meta<'a>) -> Option<&'a str> {
    let was_lost = ["catGTCmdline", "catGTCmdline1"].iter().any(|key| meta.get(key).is_some());
    meta.get("fileCreateTime_original").or(meta.get("fileCreateTime")).filter(|_| !was_lost)
}
