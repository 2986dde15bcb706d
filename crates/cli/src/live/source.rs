//! Opening what `--from` names.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use spikecube_io::{
    feed::{Feed, FeedOptions, GrowingFile, Overflow, Pipe, Replay, SpikeGlx},
    phy,
};
use spikecube_model::SortModel;
use spikecube_sorter::Origin;

use super::Args;
use crate::{Failure, Result};

/// By default a source that does not wait may be this far ahead. Programs write their files in pieces of up to a second.
const MOST_LAG: Duration = Duration::from_secs(2);
/// One that waits is read this far ahead.
const READ_AHEAD: Duration = Duration::from_millis(500);

pub struct Source {
    pub feed: Box<dyn Feed>,
    pub origin: Origin,
    /// How much may wait, and what is done then.
    pub most_lag: Duration,
    pub overflow: Overflow,
}

fn refuse(flags: &[(&str, bool)], source: &str) -> Result<()> {
    match flags.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Failure::bad_input(format!("{flag} does not apply to {source}: leave it out"))),
        None => Ok(()),
    }
}

pub fn open(args: &Args, model: &SortModel) -> Result<Source> {
    let mut options = FeedOptions::default();
    options.stream.clone_from(&args.stream);
    options.dtype =
        args.dtype.map_or_else(|| phy::sample_type(&args.model), |given| Ok(Some(given)))?.unwrap_or(options.dtype);
    options.offset = args.offset;
    options.start_s = args.start.map(|start| start.as_secs_f64());
    options.first_sample = args.first_sample.unwrap_or(0);
    options.timeout = args.timeout;
    let of_files = [("--follow", args.follow), ("--unpaced", args.unpaced), ("--start", args.start.is_some())];
    let of_pipes = [("--first-sample", args.first_sample.is_some())];
    let of_bytes = [("--dtype", args.dtype.is_some()), ("--offset", args.offset.is_some())];

    let name = args.from.to_string_lossy();
    let server = name.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("spikeglx"));
    let mut origin = Origin::default();
    let (feed, waits): (Box<dyn Feed>, bool) = if name == "-" {
        refuse(&[&of_files[..], &[("--stream", args.stream.is_some())]].concat(), "the standard input")?;
        if io::stdin().is_terminal() {
            return Err(Failure::bad_input("the standard input is a terminal: pipe the frames into it"));
        }
        (Box::new(Pipe::new(io::stdin(), model, &options)?), true)
    } else if let Some((_, address)) = server {
        refuse(&[&of_files[..], &of_pipes, &of_bytes].concat(), "SpikeGLX")?;
        (Box::new(SpikeGlx::connect(address.trim_matches('/'), model, &options)?), false)
    } else if name.contains("://") {
        return Err(Failure::bad_input(format!("--from is {name}: give -, a recording, or spikeglx://HOST[:PORT]")));
    } else if args.follow {
        refuse(&of_pipes, "a file")?;
        let file = GrowingFile::open(&args.from, model, &options)?;
        origin.files = vec![file.data_file().into()];
        origin.offset = file.data_offset();
        (Box::new(file), args.start.is_some())
    } else {
        refuse(&of_pipes, "a file")?;
        let replay = Replay::open(&args.from, model, &options)?;
        origin = Origin::from(replay.recording());
        (Box::new(if args.unpaced { replay.unpaced() } else { replay }), args.unpaced)
    };
    let (most_lag, overflow) = match args.max_lag {
        None if waits => (READ_AHEAD, Overflow::Wait),
        most_lag => (most_lag.unwrap_or(MOST_LAG), Overflow::Drop),
    };
    Ok(Source { feed, origin, most_lag, overflow })
}
