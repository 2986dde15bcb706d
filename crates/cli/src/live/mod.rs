//! `spikecube live`.

mod args;
mod delays;
mod lines;
mod monitor;
mod source;

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use spikecube_io::{
    feed::{Arrival, Backlog, Taken},
    sort_model,
};
use spikecube_model::SourceInfo;
use spikecube_sorter::{
    Output,
    live::{Live, LiveFolder, LiveOptions, LiveSpike},
};

pub use self::args::Args;
use self::{
    lines::{Printed, Printer, Udp},
    monitor::{Monitor, Trouble},
};
use crate::{
    Failure, Result,
    console::{counted, say, warn},
    device::Opening,
    progress::{catch_interrupt, catch_termination, is_interrupted},
};

/// How long a silent source keeps Ctrl-C and the display waiting.
const PATIENCE: Duration = Duration::from_millis(50);
/// With this much waiting behind a block, in seconds, sorting has fallen behind.
const BEHIND_S: f64 = 0.25;
const FASTER: &str = "try a longer --step-ms, or a faster --device";

struct Session<'a> {
    args: &'a Args,
    info: SourceInfo,
    live: Live<'a>,
    monitor: Monitor,
    printer: Printer,
    udp: Option<Udp>,
    folder: Option<LiveFolder>,
    has_begun: bool,
    is_over: bool,
}

impl Session<'_> {
    /// Hands on the spikes that came back from pushing `frames`, the most urgent way first.
    fn report(&mut self, frames: Range<u64>, spikes: &[LiveSpike]) -> Result<()> {
        if !spikes.is_empty() {
            let text = lines::text(spikes);
            if let Some(cause) = self.udp.as_ref().and_then(|udp| udp.send(&text)) {
                self.monitor.note(Trouble::Unsent, 1, || format!("UDP failed ({cause}): is anything listening there?"));
            }
            let slow = "the reader of the standard output is too slow";
            let lines = spikes.len() as u64;
            let waits = || self.monitor.note(Trouble::Waited, lines, || format!("{slow}, so sorting waits for it"));
            match self.printer.print(text, waits) {
                Printed::Queued => {}
                Printed::Dropped => {
                    self.monitor.note(Trouble::Unread, lines, || format!("{slow}, so lines are dropped"))
                }
                Printed::Closed if self.udp.is_none() && self.folder.is_none() => self.is_over = true,
                Printed::Closed => {
                    let message = || "the standard output has closed or failed: sorting goes on without it".into();
                    self.monitor.note(Trouble::Closed, lines, message);
                }
            }
            self.monitor.reported(spikes);
        }
        Ok(self.folder.as_mut().map_or(Ok(()), |folder| folder.add(frames, spikes))?)
    }

    /// Goes on from the frame `first`. Of any before it that are missing, `dropped` were dropped here.
    fn skip_to(&mut self, first: u64, dropped: u64) -> Result<()> {
        let next = self.live.next_sample();
        // Before the arrival is noted, so that what the gap flushes is timed from its own frames.
        let spikes = self.live.push_bytes(first, &[], self.info.sample_type)?;
        self.report(first..first, &spikes)?;
        if dropped > 0 {
            let message =
                || format!("sorting fell behind, so {dropped} frames before sample {first} were dropped: {FASTER}");
            self.monitor.note(Trouble::Dropped, dropped, message);
        }
        let lost = (first - next).saturating_sub(dropped);
        if std::mem::replace(&mut self.has_begun, true) && lost > 0 {
            self.monitor
                .note(Trouble::Gap, lost, || format!("a gap: the source lost {lost} frames before sample {first}"));
        }
        Ok(())
    }

    fn sort(&mut self, first: u64, bytes: &[u8], taken: &Taken) -> Result<()> {
        let rate = self.info.sample_rate;
        let frame_bytes = self.info.frame_bytes();
        let last = self.args.end.map_or(u64::MAX, |end| (end.as_secs_f64() * rate).round() as u64);
        let end = first.saturating_add((bytes.len() / frame_bytes) as u64).min(last);
        self.is_over |= end == last;
        if first >= last {
            return Ok(());
        }
        self.skip_to(first, taken.dropped)?;
        self.monitor.arrived(end, taken.at);
        let waiting_s = taken.waiting as f64 / rate;
        if waiting_s > BEHIND_S && !self.args.unpaced {
            let message =
                || format!("sorting is {waiting_s:.2} s behind at sample {first}: if the frames are live, {FASTER}");
            self.monitor.note(Trouble::Behind, end - first, message);
        }
        // A step at a time, so that no spike waits for the rest of a long block.
        for piece in bytes[..(end - first) as usize * frame_bytes].chunks(self.live.step() * frame_bytes) {
            let begun = Instant::now();
            let from = self.live.next_sample();
            let spikes = self.live.push_bytes(from, piece, self.info.sample_type)?;
            self.monitor.sorted(self.live.next_sample() - from, begun.elapsed());
            self.report(from..self.live.next_sample(), &spikes)?;
        }
        Ok(())
    }

    fn follow(&mut self, backlog: &Backlog) -> Result<()> {
        while !self.is_over && !is_interrupted() {
            self.monitor.show(&self.live);
            let Some(taken) = backlog.take(PATIENCE)? else { continue };
            match &taken.arrival {
                Arrival::Frames { first, bytes } => self.sort(*first, bytes, &taken)?,
                Arrival::Disconnected(cause) => {
                    self.monitor.note(Trouble::Disconnected, 1, || {
                        format!("the connection was lost ({cause}): connecting again")
                    });
                }
                Arrival::End(cause) => {
                    cause.iter().for_each(|cause| self.monitor.say(format!("ended: {cause}")));
                    self.is_over = true;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Keeps what was found, however the run ended.
    fn finish(mut self, ended: Result<()>) -> Result<()> {
        let flushed = self.live.flush().map_err(Failure::from).and_then(|spikes| self.report(0..0, &spikes));
        let printed = self.printer.finish().map(|unread| {
            if unread > 0 {
                self.monitor
                    .note(Trouble::Unread, unread, || "the reader of the standard output left the last lines".into());
            }
        });
        if !self.has_begun {
            let nothing = Failure::bad_input("no frames arrived: check --from, and that --end is after the start");
            return ended.and(if is_interrupted() { Ok(()) } else { Err(nothing) });
        }
        let mut warnings = self.monitor.finish(&self.live);
        warnings.extend(ended.as_ref().err().map(|failure| format!("it ended early: {}", failure.message)));
        match self.folder.zip(self.args.out.as_ref()) {
            Some((folder, path)) => {
                warn(&folder.finish(&self.live, &self.info, &warnings).inspect_err(|_| warn(&warnings))?.warnings);
                say(format!("Phy folder: {}\nreport:     {}", path.display(), path.join("report.html").display()));
            }
            None => warn(&warnings),
        }
        ended.and(flushed).and(printed)
    }
}

fn options(args: &Args) -> LiveOptions {
    let mut options = LiveOptions::default();
    options.step_ms = args.step_ms;
    options.look_ahead_ms = args.look_ahead_ms.unwrap_or(options.look_ahead_ms);
    options.rounds = args.rounds;
    options.motion.correct_motion = !args.no_drift;
    options
}

fn claim(args: &Args, source: &source::Source) -> Result<Option<LiveFolder>> {
    let Some(path) = &args.out else { return Ok(None) };
    if path.canonicalize().is_ok_and(|out| args.model.canonicalize().is_ok_and(|model| model == out)) {
        return Err(Failure::bad_input("--out is the model's own folder: give another"));
    }
    let mut output = Output::new(path);
    output.overwrite = args.overwrite;
    output.origin = source.origin.clone();
    // They are shown at the start.
    output.origin.warnings.clear();
    Ok(Some(LiveFolder::claim(&output)?))
}

pub fn run(args: &Args) -> Result<()> {
    let opening = Opening::start(args.on.device);
    let model = sort_model::read(&args.model)?;
    let udp = args.udp.as_deref().map(Udp::open).transpose()?;
    let source = source::open(args, &model)?;
    warn(&source.origin.warnings);
    let live = Live::new(&*opening.wait()?, &model, &options(args))?;
    let folder = claim(args, &source)?;

    let info = source.feed.info().clone();
    let units: std::collections::BTreeSet<u32> =
        model.templates.list.iter().filter_map(|template| template.unit).collect();
    let [step_ms, look_ahead_ms] =
        [live.step(), live.look_ahead()].map(|frames| 1e3 * frames as f64 / info.sample_rate);
    catch_interrupt("interrupted again, before the result was written");
    catch_termination();
    say(format!(
        "ready: {} in {} columns of {} at {:.0} Hz, with a step of {step_ms:.1} ms and a look-ahead of {look_ahead_ms:.1} ms",
        counted(units.len(), "unit"),
        info.stored_channels,
        info.sample_type,
        info.sample_rate
    ));
    let mut session = Session {
        monitor: Monitor::new(&live, info.sample_rate, !args.unpaced),
        printer: Printer::start(source.overflow),
        has_begun: false,
        is_over: false,
        args,
        info,
        live,
        udp,
        folder,
    };
    let ended = session.follow(&Backlog::start(source.feed, source.most_lag, source.overflow)?);
    session.finish(ended)
}
