//! What a file's metadata says of when it was recorded, and of its sync and digital inputs.

use std::path::PathBuf;

/// How a two-level signal is told from one `int16` column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Level {
    Bit { column: usize, bit: u32 },
    Above { column: usize, threshold: f64 },
}

impl Level {
    pub fn is_high(self, frame: &[u8]) -> bool {
        let value = |column: usize| i16::from_le_bytes([frame[2 * column], frame[2 * column + 1]]);
        match self {
            Self::Bit { column, bit } => value(column) >> bit & 1 == 1,
            Self::Above { column, threshold } => f64::from(value(column)) >= threshold,
        }
    }
}

/// A column of 16 digital inputs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DigitalWord {
    pub column: usize,
    /// The number of the line in its lowest bit.
    pub first_line: u32,
}

/// A frame of a file, and its number among all that were acquired.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Numbered {
    pub frame: u64,
    pub sample: u64,
}

/// Frames of a file with no sample lost among them.
pub(crate) struct Part {
    pub first_frame: u64,
    pub frames: u64,
    /// The samples that were acquired from the file's first frame to this part's.
    pub elapsed: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Timing {
    /// The first frame, and each that follows lost samples. Empty if the file does not say.
    pub numbers: Vec<Numbered>,
    /// The computer's clock as the file was begun, in seconds from any fixed day.
    pub wall_s: Option<f64>,
    /// Files with the same name here have one count of samples.
    pub gate: Option<String>,
    /// Whether files with another name never have.
    pub gates_restart: bool,
    /// The square wave that SpikeGLX records in every stream.
    pub sync: Option<Level>,
    pub digital_words: Vec<DigitalWord>,
    /// Open Ephys's file of synchronised timestamps, and its folders of TTL events.
    pub timestamps: Option<PathBuf>,
    pub ttl_folders: Vec<PathBuf>,
}
