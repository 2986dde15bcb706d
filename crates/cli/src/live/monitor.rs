//! What the user sees of a live sort: its delay and rate, and each kind of trouble, named and counted.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use spikecube_sorter::live::{Live, LiveSpike};

use super::delays::{Arrivals, Histogram};
use crate::console::{counted, say};

/// How often the state is looked at and shown on a terminal, and how often it is written anywhere else.
const SHOWN: Duration = Duration::from_secs(1);
const WRITTEN: Duration = Duration::from_secs(10);
/// One kind of trouble is named at most this often. It is always counted.
const NAMED: Duration = Duration::from_secs(10);
/// Noise outside these multiples of the model's is named.
const USUAL_NOISE: std::ops::Range<f32> = 0.5..1.5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Frames that the source lost.
    Gap,
    /// Frames that were dropped here.
    Dropped,
    /// Frames that were sorted late.
    Behind,
    Disconnected,
    /// Lines that waited for the reader, or were dropped.
    Waited,
    Unread,
    /// Lines that came after the reader had left.
    Closed,
    Unsent,
    Blanked,
    Faulty,
    Noise,
}

impl Trouble {
    /// Of `times` in all, with `amount` of frames or lines.
    fn summary(self, times: u64, amount: u64) -> String {
        let [gaps, times] = ["gap", "time"].map(|noun| counted(times as usize, noun));
        match self {
            Self::Gap => format!("the source lost {amount} frames, in {gaps}"),
            Self::Dropped => format!("sorting fell behind {times}, and {amount} frames were dropped"),
            Self::Behind => format!("{amount} frames were sorted late, as they came faster than they could be sorted"),
            Self::Disconnected => format!("the connection was lost {times}"),
            Self::Waited => format!("sorting waited {times} for the reader of the standard output"),
            Self::Unread => {
                format!("{amount} spikes were not printed, as the reader of the standard output was too slow")
            }
            Self::Closed => format!("the standard output closed or failed before the last {amount} spikes"),
            Self::Unsent => format!("UDP failed {times}"),
            Self::Blanked => format!("{amount} frames were blanked, as most channels were stuck or held an artefact"),
            Self::Faulty => format!("channels went flat or wild {times}"),
            Self::Noise => format!("the noise was unlike the model's for about {amount} s"),
        }
    }
}

#[derive(Default)]
struct Tally {
    times: u64,
    amount: u64,
    named: Option<Instant>,
}

/// Some of the run.
#[derive(Default)]
struct Stretch {
    delays: Histogram,
    spikes: u64,
    frames: u64,
    busy: Duration,
}

impl Stretch {
    fn describe(&self, sample_rate: f64, is_paced: bool) -> String {
        let seconds = (self.frames as f64 / sample_rate).max(f64::MIN_POSITIVE);
        let load = 100.0 * self.busy.as_secs_f64() / seconds;
        let delay = match self.delays.quantile_ms(0.5).zip(self.delays.quantile_ms(0.99)) {
            Some((median, slow)) if is_paced => format!(", delay {median:.1} ms (99%: {slow:.1} ms)"),
            _ => String::new(),
        };
        format!("{:.0} spikes/s{delay}, load {load:.0}%", self.spikes as f64 / seconds)
    }
}

pub struct Monitor {
    sample_rate: f64,
    is_paced: bool,
    bar: ProgressBar,
    arrivals: Arrivals,
    recent: Stretch,
    whole: Stretch,
    looked: Instant,
    written: Instant,
    tallies: BTreeMap<Trouble, Tally>,
    faulty_columns: Vec<usize>,
}

impl Monitor {
    pub fn new(live: &Live, sample_rate: f64, is_paced: bool) -> Self {
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
        // Lines of spikes on the same terminal would tear it.
        let is_shared = std::io::IsTerminal::is_terminal(&std::io::stdout());
        let bar = if is_shared { ProgressBar::hidden() } else { ProgressBar::new(1) };
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            arrivals: Arrivals::new(2 * (live.step() + live.look_ahead()) as u64),
            recent: Stretch::default(),
            whole: Stretch::default(),
            looked: Instant::now(),
            written: Instant::now(),
            tallies: BTreeMap::new(),
            faulty_columns: Vec::new(),
            sample_rate,
            is_paced,
        }
    }

    pub fn say(&self, text: String) {
        self.bar.suspend(|| say(text));
    }

    /// Counts a trouble of `amount` frames or lines, and names it unless that was just done.
    pub fn note(&mut self, trouble: Trouble, amount: u64, message: impl FnOnce() -> String) {
        let tally = self.tallies.entry(trouble).or_default();
        tally.times += 1;
        tally.amount += amount;
        if tally.named.is_none_or(|named| named.elapsed() > NAMED) {
            tally.named = Some(Instant::now());
            self.say(format!("warning: {}", message()));
        }
    }

    pub fn arrived(&mut self, end: u64, at: Instant) {
        self.arrivals.add(end, at);
    }

    /// Counts `frames` that took `busy` to sort.
    pub fn sorted(&mut self, frames: u64, busy: Duration) {
        for stretch in [&mut self.recent, &mut self.whole] {
            stretch.frames += frames;
            stretch.busy += busy;
        }
    }

    pub fn reported(&mut self, spikes: &[LiveSpike]) {
        let now = Instant::now();
        for stretch in [&mut self.recent, &mut self.whole] {
            stretch.spikes += spikes.len() as u64;
            spikes
                .iter()
                .filter_map(|spike| self.arrivals.of(spike.sample))
                .for_each(|at| stretch.delays.add(now - at));
        }
    }

    fn note_troubles(&mut self, live: &Live) {
        let status = live.status();
        let at = live.next_sample();
        let blanked = status.blanked_frames - self.tallies.get(&Trouble::Blanked).map_or(0, |tally| tally.amount);
        if blanked > 0 {
            let message = || {
                format!(
                    "{blanked} frames before sample {at} were blanked: most channels were stuck or held an artefact"
                )
            };
            self.note(Trouble::Blanked, blanked, message);
        }
        let columns = status.faulty_columns;
        if columns.iter().any(|column| !self.faulty_columns.contains(column)) {
            let message =
                || format!("the channels {columns:?} are flat or wild at sample {at}: their neighbours stand in");
            self.note(Trouble::Faulty, 1, message);
        }
        self.faulty_columns = columns;
        if !USUAL_NOISE.contains(&status.noise) {
            let fix =
                "check the probe, its reference and its gain, and that the frames are laid out as the model's were";
            self.note(Trouble::Noise, 1, || {
                format!("the noise is {:.1} times the model's at sample {at}: {fix}", status.noise)
            });
        }
    }

    /// Shows the state, if that is due.
    pub fn show(&mut self, live: &Live) {
        if self.looked.elapsed() < SHOWN {
            return;
        }
        self.looked = Instant::now();
        self.note_troubles(live);
        if self.bar.is_hidden() && self.written.elapsed() < WRITTEN {
            return;
        }
        self.written = Instant::now();
        let status = live.status();
        let recent = std::mem::take(&mut self.recent);
        let state = if recent.frames == 0 {
            "waiting for frames".into()
        } else {
            recent.describe(self.sample_rate, self.is_paced)
        };
        let time_s = live.next_sample() as f64 / self.sample_rate;
        let line =
            format!("{time_s:7.1} s  {state}, drift {:+.0} µm, noise {:.2}", status.displacement_um, status.noise);
        if self.bar.is_hidden() { say(line) } else { self.bar.set_message(line) }
    }

    /// Says how the whole run went, and gives a warning for each kind of trouble.
    pub fn finish(mut self, live: &Live) -> Vec<String> {
        self.note_troubles(live);
        self.bar.finish_and_clear();
        let seconds = self.whole.frames as f64 / self.sample_rate;
        let spikes = counted(self.whole.spikes as usize, "spike");
        say(format!("{spikes} in {seconds:.1} s: {}", self.whole.describe(self.sample_rate, self.is_paced)));
        let transients = live.status().transients as usize;
        let transients =
            (transients > 0).then(|| format!("left out {} too large for any unit", counted(transients, "event")));
        self.tallies
            .iter()
            .map(|(trouble, tally)| trouble.summary(tally.times, tally.amount))
            .chain(transients)
            .collect()
    }
}
