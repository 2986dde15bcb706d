//! Choosing among a recording's channels, and taking them for tetrodes.

use std::collections::BTreeSet;

use spikecube_model::{Probe, SourceInfo};

use super::Options;
use crate::{Error, Result, probe::bundled_position};

const TETRODE: usize = 4;

/// Keeps the neural channels at these places of the list, in order.
pub(super) fn keep(info: &mut SourceInfo, kept: &[usize]) -> Result<()> {
    info.probe = info.probe.as_ref().map(|probe| probe.select(kept)).transpose()?;
    for list in [&mut info.uv_per_bit, &mut info.sample_shifts].into_iter().flatten() {
        *list = kept.iter().map(|&at| list[at]).collect();
    }
    info.channels = kept.iter().map(|&at| info.channels[at]).collect();
    Ok(())
}

impl Options {
    /// Applies [`Options::tetrodes`]. It counts every neural channel, so it comes before any is left out.
    pub(super) fn group_tetrodes(&self, info: &mut SourceInfo, warnings: &mut Vec<String>) -> Result<()> {
        if !self.tetrodes {
            return Ok(());
        }
        if self.probe.is_some() {
            return Err(Error::invalid("--tetrodes and --probe both say where the channels are: give one of them"));
        }
        let channels = info.channels.len();
        let spare = &info.channels[channels - channels % TETRODE..];
        if !spare.iter().all(|column| self.bad_channels.contains(column)) {
            let spare: Vec<_> = spare.iter().map(usize::to_string).collect();
            return Err(Error::invalid(format!(
                "--tetrodes takes groups of {TETRODE}, and there are {channels} neural channels: if the last are no wires, \
                 add {} to --bad-channels; else give --probe a table of channel,shank",
                spare.join(",")
            )));
        }
        if info.probe.is_some() {
            warnings.push("the recording says where its channels are, but --tetrodes sets that aside".into());
        }
        let positions = (0..channels).map(|at| bundled_position(at / TETRODE, at % TETRODE)).collect();
        info.probe = Some(Probe::with_shanks(positions, (0..channels).map(|at| (at / TETRODE) as u32).collect())?);
        Ok(())
    }

    /// Applies [`Options::bad_channels`] and [`Options::shank`].
    pub(super) fn choose(&self, info: &mut SourceInfo) -> Result<()> {
        if self.bad_channels.is_empty() && self.shank.is_none() {
            return Ok(());
        }
        if let Some(column) = self.bad_channels.iter().find(|&&column| column >= info.stored_channels) {
            let last = info.stored_channels - 1;
            return Err(Error::invalid(format!(
                "--bad-channels has {column}, but the channels count from 0 to {last}"
            )));
        }
        let shank_of = |at: usize| info.probe.as_ref().map_or(0, |probe| probe.shanks()[at]);
        let mut kept: Vec<usize> = (0..info.channels.len()).collect();
        if let Some(shank) = self.shank {
            let shanks: BTreeSet<u32> = kept.iter().map(|&at| shank_of(at)).collect();
            if !shanks.contains(&shank) {
                let shanks = Vec::from_iter(shanks);
                return Err(Error::invalid(format!(
                    "--shank is {shank}, but the recording's channels are on {shanks:?}"
                )));
            }
            kept.retain(|&at| shank_of(at) == shank);
        }
        let bad: BTreeSet<_> = self.bad_channels.iter().collect();
        kept.retain(|&at| !bad.contains(&info.channels[at]));
        if kept.is_empty() {
            return Err(Error::invalid("--bad-channels leaves no channel to sort: name fewer"));
        }
        keep(info, &kept)
    }
}
