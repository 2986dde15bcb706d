//! Probe files of every format, brought to one form.

mod kilosort;
mod prb;
mod probeinterface;
mod python;
mod table;

use std::{collections::HashMap, path::Path};

use spikecube_model::{MAX_CHANNELS, Probe};

use crate::{
    Error, Result,
    files::{self, bad, within},
    npy,
};

/// What a probe file says.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ProbeFile {
    /// The recording's column for each connected contact, ascending and counted from 0.
    pub columns: Vec<usize>,
    /// The positions and shanks of those contacts, in the same order.
    pub probe: Probe,
    /// Whether the file has positions. A table of channels and shanks alone gets those of bundles of wires.
    pub is_placed: bool,
    /// The columns of the recording: as the file states, else one more than the highest that it mentions.
    pub stored_channels: usize,
    /// The sample rate, which a Kilosort channel map may hold.
    pub sample_rate: Option<f64>,
    /// What had to be assumed.
    pub warnings: Vec<String>,
}

impl ProbeFile {
    /// Reads, by its extension, probeinterface or Kilosort `.json`, `.prb` (parsed, never run), Kilosort's `.mat`, an
    /// `.npy` of positions, or else a table of x, y and shank.
    ///
    /// Fails on a file that is damaged or ambiguous, connects no contact, or connects two to one channel.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let draft = match files::extension(path).as_str() {
            "json" => {
                let json: serde_json::Value = files::read_json(path)?;
                if json.get("chanMap").is_some() { kilosort::json(json) } else { probeinterface::parse(json) }
            }
            "prb" => prb::parse(&files::read_text(path)?),
            "mat" => kilosort::mat(&files::read_bytes(path)?),
            "npy" => positions(npy::read_points(path)?),
            "xlsx" | "xls" | "ods" | "numbers" => {
                return Err(bad(path, "a workbook is not read: save the sheet as CSV"));
            }
            _ => table::parse(&files::read_text(path)?),
        };
        let mut file = within(path, draft.and_then(Draft::finish))?;
        file.warnings.iter_mut().for_each(|warning| *warning = format!("{}: {warning}", path.display()));
        Ok(file)
    }
}

fn positions(points: npy::Array<f64>) -> Result<Draft> {
    if points.shape[1] != 2 {
        return Err(Error::invalid(format!("its shape is {:?}: save x and y for each channel", points.shape)));
    }
    let mut draft = Draft::default();
    for (column, &position) in points.values.as_chunks().0.iter().enumerate() {
        draft.connect(column as f64, position, "0")?;
    }
    Ok(draft)
}

/// A probe file as it is being read.
#[derive(Default)]
struct Draft {
    /// The column, position and shank's label of each connected contact.
    contacts: Vec<(usize, [f64; 2], String)>,
    is_bundled: bool,
    stored_channels: usize,
    sample_rate: Option<f64>,
    warnings: Vec<String>,
}

impl Draft {
    /// Notes that the recording has this column, connected or not.
    fn mention(&mut self, column: f64) -> Result<usize> {
        if !(column >= 0.0 && column < MAX_CHANNELS as f64 && column.fract() == 0.0) {
            let last = MAX_CHANNELS - 1;
            return Err(Error::invalid(format!("it has channel {column}: use whole numbers from 0 to {last}")));
        }
        self.stored_channels = self.stored_channels.max(column as usize + 1);
        Ok(column as usize)
    }

    fn connect(&mut self, column: f64, position: [f64; 2], shank: impl ToString) -> Result<()> {
        let column = self.mention(column)?;
        if self.contacts.len() == MAX_CHANNELS {
            return Err(Error::invalid(format!("it has over {MAX_CHANNELS} contacts, which is the limit")));
        }
        self.contacts.push((column, position, shank.to_string()));
        Ok(())
    }

    fn finish(mut self) -> Result<ProbeFile> {
        // Shanks keep their numbers; if any has a name, all are numbered in the order in which they appear.
        let number = |label: &str| label.parse::<f64>().ok().filter(|&value| value == f64::from(value as u32));
        let numbered = self.contacts.iter().all(|contact| number(&contact.2).is_some());
        let mut names = HashMap::new();
        for (_, _, label) in &self.contacts {
            let next = names.len() as u32;
            names.entry(label.to_lowercase()).or_insert(number(label).filter(|_| numbered).map_or(next, |n| n as u32));
        }
        self.contacts.sort_by_key(|contact| contact.0);
        let columns: Vec<_> = self.contacts.iter().map(|contact| contact.0).collect();
        if let Some(pair) = columns.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid(format!("two contacts are wired to channel {}: give each its own", pair[0])));
        }
        let (positions, shanks) =
            self.contacts.iter().map(|(_, at, label)| (*at, names[&label.to_lowercase()])).unzip();
        let Self { is_bundled, stored_channels, sample_rate, mut warnings, .. } = self;
        let probe = Probe::with_shanks(positions, shanks)?;
        warnings.extend(crowded(&probe));
        Ok(ProbeFile { columns, probe, is_placed: !is_bundled, stored_channels, sample_rate, warnings })
    }
}

/// Where a channel is taken to be if only its shank is known: its `rank`th, in two columns at the usual pitch of sites.
pub(crate) fn bundled_position(shank: usize, rank: usize) -> [f64; 2] {
    const PITCH_UM: f64 = 20.0;
    const SHANK_PITCH_UM: f64 = 200.0;
    [shank as f64 * SHANK_PITCH_UM + (rank % 2) as f64 * PITCH_UM, (rank / 2) as f64 * PITCH_UM]
}

/// A warning if the channels lie closer than a square grid of 1 µm would have them: no electrodes do.
fn crowded(probe: &Probe) -> Option<String> {
    let span = |axis: usize| {
        let values = || probe.positions().iter().map(|position| position[axis]);
        values().fold(f64::MIN, f64::max) - values().fold(f64::MAX, f64::min)
    };
    let (span, channels) = (span(0).max(span(1)), probe.channels());
    (span < (channels as f64).sqrt() - 1.0).then(|| {
        format!("its {channels} channels lie within {span:.2} µm: check that x and y are in µm, with y along the shank")
    })
}

/// Micrometres in a unit of length.
fn micrometres(unit: &str) -> Option<f64> {
    match unit.to_lowercase().as_str() {
        // A µ saved in a legacy encoding arrives as the replacement character.
        "um" | "µm" | "μm" | "\u{fffd}m" | "micron" | "microns" | "micrometers" | "micrometres" => Some(1.0),
        "nm" => Some(1e-3),
        "mm" => Some(1e3),
        "cm" => Some(1e4),
        "m" => Some(1e6),
        _ => None,
    }
}
