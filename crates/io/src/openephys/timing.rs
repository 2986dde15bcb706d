//! The sample numbers, timestamps and TTL events that Open Ephys stores beside a stream.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    files::{self, bad},
    npy::Lookup,
    stream::Stream,
    timing::Numbered,
};

/// With more breaks than this, the sample numbers are taken to be damaged.
const MOST_BREAKS: usize = 10_000;

/// The files of sample numbers and of timestamps in a folder. Before GUI 0.6, `timestamps.npy` held the numbers.
fn number_and_time_files(folder: &Path) -> [PathBuf; 2] {
    let is_new = folder.join("sample_numbers.npy").exists();
    if is_new { ["sample_numbers.npy", "timestamps.npy"] } else { ["timestamps.npy", "synchronized_timestamps.npy"] }
        .map(|name| folder.join(name))
}

/// Fills in the timing of a stream of the `structure.oebin` at `path`, once its length is known.
pub(crate) fn read(path: &Path, stream: &mut Stream) {
    let [numbers, timestamps] = number_and_time_files(&stream.data.with_file_name(""));
    let recording = files::real(&Path::new(".").join(path).with_file_name(""));
    stream.timing.gate = recording.parent().map(|experiment| experiment.to_string_lossy().into());
    stream.timing.gates_restart = true;
    stream.timing.wall_s = software_time_s(&recording.join("sync_messages.txt"));
    stream.timing.timestamps = Some(timestamps).filter(|timestamps| timestamps.exists());
    if !numbers.exists() || stream.info.samples == 0 {
        return;
    }
    match breaks(&numbers, stream.info.samples) {
        Ok(numbers) => stream.timing.numbers = numbers,
        Err(damage) => stream.warnings.push(format!("{damage}; when the recording began is not known")),
    }
    if let breaks @ 1.. = stream.timing.numbers.len().saturating_sub(1) {
        let name = stream.data.display();
        stream.warnings.push(format!("{name} lacks samples in {breaks} place(s): spike_seconds.npy keeps those gaps"));
    }
}

/// The computer's clock as the recording began, which GUI 0.6 and later note.
fn software_time_s(messages: &Path) -> Option<f64> {
    let text = files::read_text(messages).ok()?;
    let line = text.lines().find(|line| line.starts_with("Software Time (milliseconds"))?;
    Some(line.rsplit(':').next()?.trim().parse::<u64>().ok()? as f64 / 1e3)
}

/// The first frame and each that follows lost samples. Numbers only rise, so a stretch whose ends agree has no break.
fn breaks(path: &Path, frames: u64) -> Result<Vec<Numbered>> {
    let numbers = Lookup::<i64>::open(path)?;
    let damaged = || bad(path, "its sample numbers do not count upwards");
    let at = |frame: u64| -> Result<Numbered> {
        Ok(Numbered { frame, sample: numbers.get(frame)?.try_into().map_err(|_| damaged())? })
    };
    let last = frames.min(numbers.len()).checked_sub(1).ok_or_else(|| bad(path, "it is empty"))?;
    let mut found = vec![at(0)?];
    let mut unsearched = vec![[at(0)?, at(last)?]];
    while let Some([early, late]) = unsearched.pop() {
        let apart = late.frame - early.frame;
        let lost = late.sample.checked_sub(early.sample + apart).filter(|_| found.len() <= MOST_BREAKS);
        match lost.ok_or_else(damaged)? {
            0 => {}
            _ if apart == 1 => found.push(late),
            _ => {
                let middle = at(early.frame + apart / 2)?;
                unsearched.extend([[middle, late], [early, middle]]);
            }
        }
    }
    Ok(found)
}

/// A change of a TTL line.
pub(crate) struct Ttl {
    /// From 1, as the GUI counts.
    pub line: u32,
    /// Its number among the stream's samples.
    pub sample: i64,
    pub is_rising: bool,
}

/// The events of one TTL folder.
pub(crate) fn ttl_events(folder: &Path) -> Result<Vec<Ttl>> {
    let [numbers, _] = number_and_time_files(folder);
    let states = Some(folder.join("channel_states.npy")).filter(|old| old.exists());
    let states = Lookup::<i16>::open(&states.unwrap_or(folder.join("states.npy")))?.all()?;
    let event = |(state, sample): (i16, i64)| Ttl { line: state.unsigned_abs().into(), sample, is_rising: state > 0 };
    Ok(states.into_iter().zip(Lookup::<i64>::open(&numbers)?.all()?).map(event).collect())
}
