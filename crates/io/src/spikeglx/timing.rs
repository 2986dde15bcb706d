//! A SpikeGLX file's place in its run, and its sync and digital columns.

use std::path::Path;

use super::meta::{Meta, whole};
use crate::{
    companion, files,
    stream::Stream,
    timing::{DigitalWord, Level, Numbered, Timing},
};

/// The bit of the SY word that holds the sync wave, on every probe after phase 3A and on a OneBox.
const SYNC_BIT: u32 = 6;
const WORD_BITS: usize = 16;

/// The parts of a name such as `RUN_g0_t3.imec1.ap.bin`.
pub(crate) struct FileName {
    pub run: String,
    pub gate: u32,
    /// `None` for CatGT's `tcat`.
    pub trigger: Option<u32>,
    /// As `imec1`, `nidq` or `obx0`.
    pub device: String,
    pub is_lf: bool,
}

impl FileName {
    pub fn of(path: &Path) -> Option<Self> {
        let stem = companion::stem(path);
        let (rest, band) = stem.rsplit_once('.')?;
        let (rest, device) = match band {
            "nidq" => (rest, band),
            "ap" | "lf" | "obx" => rest.rsplit_once('.')?,
            _ => return None,
        };
        let (rest, trigger) = rest.rsplit_once("_t")?;
        let (run, gate) = rest.rsplit_once("_g")?;
        let trigger = if trigger == "cat" { None } else { Some(trigger.parse().ok()?) };
        Some(Self { run: run.into(), gate: gate.parse().ok()?, trigger, device: device.into(), is_lf: band == "lf" })
    }
}

/// What is missing or damaged here is left unknown: the samples can be sorted without it.
pub(super) fn read(meta: &Meta, device: &str, stream: &Stream) -> Timing {
    let first_sample = meta.get("firstSample").and_then(|text| whole(text.parse().ok()?, u64::MAX >> 1));
    let mut timing = Timing {
        numbers: Vec::from_iter(first_sample.map(|sample| Numbered { frame: 0, sample })),
        wall_s: stream.begun.as_deref().and_then(wall_seconds),
        gate: gate(&stream.data),
        ..Timing::default()
    };
    match device {
        "imec" => timing.sync = probe_sync(meta),
        "obx" => onebox(meta, &mut timing),
        _ => ni(meta, stream, &mut timing).unwrap_or_default(),
    }
    timing
}

/// The name of a file's gate, within the gate's folder: two days' runs may have one name.
fn gate(data: &Path) -> Option<String> {
    let FileName { run, gate, device, .. } = FileName::of(data)?;
    let folder = data.parent()?;
    let folder = if files::name(folder).ends_with(&device) { folder.parent()? } else { folder };
    Some(folder.join(format!("{run}_g{gate}")).to_string_lossy().into())
}

fn probe_sync(meta: &Meta) -> Option<Level> {
    let [ap, lf, sync_words] = meta.counts("snsApLfSy").ok()?;
    // Phase 3A has 16 inputs in that word, and names the one with the wave.
    let bit = meta.counts("syncImChan").map_or(SYNC_BIT, |[bit]| bit as u32);
    let is_digital = meta.get("syncImChanType").is_none_or(|kind| kind == "0");
    (sync_words > 0 && is_digital && (bit as usize) < WORD_BITS).then_some(Level::Bit { column: ap + lf, bit })
}

fn onebox(meta: &Meta, timing: &mut Timing) {
    let [analog, words, sync_words] = meta.counts("snsXaDwSy").unwrap_or_default();
    timing.digital_words.extend((words > 0).then_some(DigitalWord { column: analog, first_line: 0 }));
    timing.sync = (sync_words > 0).then_some(Level::Bit { column: analog + words, bit: SYNC_BIT });
}

/// The metadata numbers channels as they were acquired, and only some may have been saved.
fn ni(meta: &Meta, stream: &Stream, timing: &mut Timing) -> Option<()> {
    let stored = stream.info.stored_channels;
    let saved = meta.ranges("snsSaveChanSubset").ok().filter(|saved| saved.len() == stored);
    let saved = saved.unwrap_or_else(|| (0..stored).collect());
    let acquired: [usize; 4] = meta.counts("acqMnMaXaDw").or_else(|_| meta.counts("snsMnMaXaDw")).ok()?;
    let first_word: usize = acquired[..3].iter().sum();
    for column in stream.info.channels.len()..stored {
        let first_line = (saved[column].checked_sub(first_word)? * WORD_BITS) as u32;
        timing.digital_words.push(DigitalWord { column, first_line });
    }
    let [channel] = meta.counts("syncNiChan").ok()?;
    timing.sync = Some(if meta.get("syncNiChanType")? == "0" {
        let column = saved.binary_search(&(first_word + channel / WORD_BITS)).ok()?;
        Level::Bit { column, bit: (channel % WORD_BITS) as u32 }
    } else {
        let column = saved.binary_search(&channel).ok()?;
        let uv_per_bit = stream.info.uv_per_bit.as_ref()?.get(column)?;
        Level::Above { column, threshold: 1e6 * meta.positive("syncNiThresh").ok()? / uv_per_bit }
    });
    Some(())
}

/// The seconds to a time such as `2020-08-29T00:27:54`, from a day long before.
fn wall_seconds(text: &str) -> Option<f64> {
    let fields: Option<Vec<u16>> = text.split(['-', 'T', ':']).map(|field| field.parse().ok()).collect();
    let [year, month, day, hour, minute, second] = <[u16; 6]>::try_from(fields?).ok()?.map(i64::from);
    // A year that starts in March ends with its leap day, and every 5 of its months have 153 days.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    Some((((days * 24 + hour) * 60 + minute) * 60 + second) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_subtracted_across_leap_days_and_years() {
        let between = |early, late| wall_seconds(late).unwrap() - wall_seconds(early).unwrap();
        assert_eq!(between("2024-02-28T23:59:50", "2024-03-01T00:00:05"), 86_415.0);
        assert_eq!(between("1970-01-01T00:00:00", "2023-11-14T22:13:20"), 1.7e9);
        assert_eq!(wall_seconds("2024-01-01"), None);
    }
}
