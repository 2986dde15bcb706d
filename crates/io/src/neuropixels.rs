//! The layout and electronics of each Neuropixels probe.
//!
//! The figures are those of Bill Karsh's ProbeTable (version 1.8), which SpikeGLX and probeinterface also use.

/// The turn on which each channel of the 128-channel base is sampled.
const TURNS_128: [u8; 128] = [
    2, 4, 6, 8, 10, 0, 2, 4, 6, 8, 0, 0, 5, 6, 7, 2, 4, 3, 3, 9, 5, 10, 11, 7, 1, 1, 1, 3, 3, 5, 7, 9, 11, 1, 3, 5, 7,
    9, 11, 0, 4, 10, 2, 2, 8, 1, 0, 6, 11, 6, 4, 7, 8, 2, 5, 10, 0, 9, 11, 10, 3, 9, 8, 1, 7, 6, 11, 5, 4, 1, 3, 2, 9,
    4, 0, 5, 6, 10, 7, 8, 8, 3, 2, 6, 0, 0, 4, 2, 10, 5, 7, 9, 11, 1, 3, 5, 7, 9, 11, 1, 1, 3, 3, 3, 9, 5, 4, 11, 7, 1,
    1, 10, 0, 9, 8, 11, 2, 2, 6, 8, 10, 0, 2, 4, 6, 8, 10, 0,
];

/// What to say of a Neuropixels AP stream whose sample shifts are not known.
pub(crate) const UNKNOWN_SHIFTS: &str = "the metadata does not tell when each channel of this Neuropixels probe is \
    sampled, so the channels are not aligned in time, and less of their common noise is removed";

/// The amplifiers and converters of a probe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Base {
    /// 1.0: an AP and an LF band, each with a gain of the user's choice.
    One,
    /// The 128-channel 1.0 base, whose converters take the channels in no regular order.
    One128,
    /// 2.0 and later: one band, at a fixed gain.
    Two { gain: f64, max_int: f64 },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Part {
    pub base: Base,
    columns: u32,
    /// Between columns and between rows, in µm.
    pitch: [f64; 2],
    /// From the shank's left edge to the first column, on even and on odd rows.
    inset: [f64; 2],
    pub shank_pitch: f64,
}

impl Part {
    pub fn by_number(number: &str) -> Option<Self> {
        use Base::*;
        const BITS_14: Base = Two { gain: 80.0, max_int: 8192.0 };
        const BITS_12: Base = Two { gain: 100.0, max_int: 2048.0 };
        let number = match number {
            // The old part numbers begin with the generation, and from 2.0 on the shanks. The rest is the packaging.
            _ if number.starts_with("PRB_1_") => 1000,
            _ if number.starts_with("PRB2_1_") => 2000,
            _ if number.starts_with("PRB2_4_") => 2010,
            _ => number.strip_prefix("NP")?.parse().ok()?,
        };
        let (base, columns, pitch, inset, shank_pitch) = match number {
            1000 | 1001 | 1010..=1014 => (One, 2, [32.0, 20.0], [27.0, 11.0], 0.0),
            1015..=1017 => (One, 2, [32.0, 20.0], [27.0; 2], 0.0),
            1020 | 1021 | 1030 | 1031 => (One, 2, [87.0, 20.0], [27.0, 11.0], 0.0),
            1022 | 1032 | 1033 | 1040..=1042 | 1050 | 1051 => (One, 2, [103.0, 20.0], [11.0; 2], 0.0),
            1100 => (One, 8, [6.0; 2], [14.0; 2], 0.0),
            1110 => (One, 8, [6.0; 2], [15.5; 2], 0.0),
            1120 => (One, 2, [4.5; 2], [6.75; 2], 0.0),
            1121 => (One, 1, [0.0, 3.0], [6.25; 2], 0.0),
            1122 => (One, 16, [3.0; 2], [12.5; 2], 0.0),
            1123 => (One, 12, [4.5; 2], [10.25; 2], 0.0),
            1200 | 1210 => (One128, 2, [32.0, 31.0], [56.5, 36.5], 0.0),
            1300 | 1400 => (One, 2, [48.0, 20.0], [11.0; 2], 0.0),
            2000 => (BITS_14, 2, [32.0, 15.0], [27.0; 2], 0.0),
            2003..=2005 | 3010..=3012 => (BITS_12, 2, [32.0, 15.0], [27.0; 2], 0.0),
            2006 => (BITS_12, 2, [32.0, 15.0], [27.0, 11.0], 0.0),
            2010 => (BITS_14, 2, [32.0, 15.0], [27.0; 2], 250.0),
            2013 | 2014 | 2020 | 2021 | 3020..=3024 => (BITS_12, 2, [32.0, 15.0], [27.0; 2], 250.0),
            2022 => (BITS_12, 2, [20.0, 15.0], [27.0, 11.0], 2141.45),
            2300 => (BITS_12, 2, [48.0, 15.0], [11.0; 2], 0.0),
            3000 => (One128, 1, [0.0, 15.0], [59.0; 2], 0.0),
            _ => return None,
        };
        Some(Self { base, columns, pitch, inset, shank_pitch })
    }

    /// The usual part of one of SpikeGLX's probe types.
    pub fn by_type(probe_type: &str) -> Option<Self> {
        Self::by_number(&match probe_type {
            "0" => "NP1000".into(),
            "21" => "NP2000".into(),
            "24" => "NP2010".into(),
            other => format!("NP{}", other.trim_start_matches("NP")),
        })
    }

    /// `[x, y]` of an electrode, from the left edge of the first shank and the lowest row.
    pub fn position(&self, shank: u32, electrode: u32) -> [f64; 2] {
        let (row, column) = (electrode / self.columns, electrode % self.columns);
        let x = self.inset[row as usize % 2] + f64::from(column) * self.pitch[0];
        [x + f64::from(shank) * self.shank_pitch, f64::from(row) * self.pitch[1]]
    }

    /// When a channel is sampled, as a fraction of the period. Each converter takes every second channel of a block.
    pub fn sample_shift(&self, channel: usize) -> Option<f64> {
        Some(match self.base {
            Base::One => sample_shift(channel / 2 % 12, 12),
            Base::One128 => sample_shift(usize::from(*TURNS_128.get(channel)?), 12),
            Base::Two { .. } => sample_shift(channel / 2 % 16, 16),
        })
    }
}

/// When the `turn`-th of a converter's `turns` channels is sampled. A 1.0 converter spends a 13th turn on the LF band.
pub(crate) fn sample_shift(turn: usize, turns: usize) -> f64 {
    turn as f64 / if turns == 12 { 13.0 } else { turns as f64 }
}
