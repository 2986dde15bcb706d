//! A SpikeGLX run with known times. The tests of the command use it too.

use std::{fs, ops::Range, path::Path};

/// The channels of a made probe, before its sync word.
pub const CHANNELS: usize = 4;

/// One stream's clock, against the true one.
#[derive(Clone, Copy)]
pub struct Device {
    pub name: &'static str,
    /// The rate that the metadata states, and how much faster the clock runs.
    pub rate: f64,
    pub ppm: f64,
    /// When its sample 0 was taken, and how late it begins each file.
    pub zero_s: f64,
    pub late_s: f64,
    /// The level of its sync input at a true time.
    pub sync: fn(f64) -> bool,
}

pub fn square_wave(seconds: f64) -> bool {
    (seconds + 0.3137).fract() < 0.5
}

/// Line 3 of the NI card is high for 5 ms in every 0.4 s.
pub fn laser(seconds: f64) -> bool {
    seconds % 0.4 < 0.005
}

/// A clock that is the true one, a probe that runs 100 ppm fast, and an NI card that runs 100 ppm slow.
pub fn devices(rate: f64) -> [Device; 3] {
    let first = Device { name: "imec0", rate, ppm: 0.0, zero_s: 0.0, late_s: 0.0, sync: square_wave };
    [
        first,
        Device { name: "imec1", ppm: 100.0, zero_s: -0.731, late_s: 0.004, ..first },
        Device { name: "nidq", rate: 25_000.0, ppm: -100.0, zero_s: 0.2, late_s: -0.002, ..first },
    ]
}

/// A gate, a trigger, and their true times.
pub type Trigger = (u32, u32, Range<f64>);

/// Two gates of twelve triggers, each `length_s` long, with gaps among them and minutes between the gates.
pub fn day(length_s: f64) -> Vec<Trigger> {
    let trigger = |at: u32| {
        let start_s = 9.0 + 300.0 * f64::from(at / 12) + 2.17 * f64::from(at % 12);
        (at / 12, at % 12, start_s..start_s + length_s)
    };
    (0..24).map(trigger).collect()
}

impl Device {
    fn true_rate(&self) -> f64 {
        self.rate * (1.0 + self.ppm * 1e-6)
    }

    /// Writes the stream's files, with a probe's frames taken in turn from `values`. Gives the true time of each frame.
    pub fn write(&self, root: &Path, triggers: &[Trigger], values: &[i16]) -> Vec<f64> {
        let Self { name, rate, .. } = self;
        let mut values = values.iter().copied().chain(std::iter::repeat(0));
        let mut times = Vec::new();
        for (gate, trigger, span) in triggers {
            let first = ((span.start + self.late_s - self.zero_s) * self.true_rate()).round() as u64;
            let frames = ((span.end - span.start) * rate).round() as u64;
            let mut stored = Vec::new();
            for seconds in (first..first + frames).map(|sample| self.zero_s + sample as f64 / self.true_rate()) {
                let sync = i16::from((self.sync)(seconds));
                if *name == "nidq" {
                    stored.extend([sync * 20_000, i16::from(laser(seconds)) << 3]);
                } else {
                    stored.extend(values.by_ref().take(CHANNELS).chain([sync << 6]));
                }
                times.push(seconds);
            }
            let stem = format!("run_g{gate}_t{trigger}.{name}");
            let (path, own) = match *name {
                "nidq" => (
                    format!("run_g{gate}/{stem}"),
                    format!(
                        "typeThis=nidq\nniSampRate={rate}\nniAiRangeMax=5\nnSavedChans=2\nacqMnMaXaDw=0,0,4,1\n\
                         snsMnMaXaDw=0,0,1,1\nsnsSaveChanSubset=2,4\nsyncNiChan=2\nsyncNiChanType=1\nsyncNiThresh=1.1\n"
                    ),
                ),
                _ => (
                    format!("run_g{gate}/run_g{gate}_{name}/{stem}.ap"),
                    format!(
                        "typeThis=imec\nimSampRate={rate}\nimAiRangeMax=0.6\nimDatPrb_pn=NP1000\nimDatPrb_sn={name}\n\
                         nSavedChans=5\nsnsApLfSy=4,0,1\nsnsSaveChanSubset=0:3,8\n\
                         ~imroTbl=(0,4)(0 0 0 500 250 1)(1 0 0 500 250 1)(2 0 0 500 250 1)(3 0 0 500 250 1)\n"
                    ),
                ),
            };
            let path = root.join(path);
            let clock = span.start as u64;
            let made = format!("2025-03-01T10:{:02}:{:02}", clock / 60, clock % 60);
            let meta = format!("{own}firstSample={first}\nfileSizeBytes={}\nfileCreateTime={made}\n", 2 * stored.len());
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path.with_added_extension("meta"), meta).unwrap();
            fs::write(path.with_added_extension("bin"), bytemuck::cast_slice(&stored)).unwrap();
        }
        times
    }
}
