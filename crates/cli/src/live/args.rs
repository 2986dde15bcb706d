//! The flags of `spikecube live`.

use std::{path::PathBuf, time::Duration};

use spikecube_model::SampleType;

use crate::args::On;

const SOURCE: &str = "The source";
const DELAY: &str = "Delay";

const EXAMPLES: &str = "Examples:
  SpikeGLX:                spikecube live --model sorted --from spikeglx://127.0.0.1 --udp 127.0.0.1:5000
  A file being written:    spikecube live --model sorted --from run_g1_t0.imec0.ap.bin --follow --out live
  A rehearsal:             spikecube live --model sorted --from run_g0_imec0 --end 60
  Another program:         acquire | spikecube live --model sorted --from - --max-lag 0.1

Each spike is a line of sample, unit and amplitude, with tabs between. Ctrl-C ends it, and keeps what was found.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A sort of the same probe, whose units are looked for
    #[arg(long, value_name = "DIR")]
    pub model: PathBuf,
    /// - for frames on the standard input; a recording, which is replayed at its own speed; or spikeglx://HOST[:PORT]
    #[arg(long, value_name = "SOURCE")]
    pub from: PathBuf,
    /// Also send the lines to this address, several to a datagram
    #[arg(long, value_name = "HOST:PORT")]
    pub udp: Option<String>,
    /// Leave a Phy folder at the end
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a finished sort in DIR; curation is moved aside
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// End at this time of the source's clock, in seconds
    #[arg(long, value_name = "S", value_parser = seconds, allow_negative_numbers = true)]
    pub end: Option<Duration>,

    /// The file is being written: read what is added to it
    #[arg(long, help_heading = SOURCE)]
    pub follow: bool,
    /// Replay the file as fast as it can be sorted, which gives the same spikes
    #[arg(long, conflicts_with_all = ["follow", "max_lag"], help_heading = SOURCE)]
    pub unpaced: bool,
    /// Start here in a file, in seconds [default: 0; with --follow, its end]
    #[arg(long, value_name = "S", value_parser = seconds, allow_negative_numbers = true, help_heading = SOURCE)]
    pub start: Option<Duration>,
    /// The number of the first frame on the standard input [default: 0]
    #[arg(long, value_name = "N", help_heading = SOURCE)]
    pub first_sample: Option<u64>,
    /// Which of a folder's streams, or of SpikeGLX's [default: imec0]
    #[arg(long, value_name = "NAME", help_heading = SOURCE)]
    pub stream: Option<String>,
    /// Of the standard input or a raw file: int16, uint16, int32 or float32 [default: that of the model's recording]
    #[arg(long, value_name = "TYPE", help_heading = SOURCE)]
    pub dtype: Option<SampleType>,
    /// The size of a header before their samples
    #[arg(long, value_name = "BYTES", help_heading = SOURCE)]
    pub offset: Option<u64>,
    /// End once a followed file or SpikeGLX has given nothing for this long
    #[arg(long, value_name = "S", value_parser = seconds, default_value = "10", help_heading = SOURCE)]
    pub timeout: Duration,

    /// Drop frames that have waited this long, and lines that nobody reads [default: 2; never on the standard input, or in a followed file with --start]
    #[arg(long, value_name = "S", value_parser = seconds, help_heading = DELAY)]
    pub max_lag: Option<Duration>,
    /// How often spikes are looked for; a longer step is less work [default: 2 on cuda, 5 on host, else 10]
    #[arg(long, value_name = "MS", help_heading = DELAY)]
    pub step_ms: Option<f64>,
    /// How much must follow a peak before it is reported [default: 2]
    #[arg(long, value_name = "MS", help_heading = DELAY)]
    pub look_ahead_ms: Option<f64>,
    /// Rounds of fitting and subtracting in each step [default: the model's]
    #[arg(long, value_name = "N", help_heading = DELAY)]
    pub rounds: Option<usize>,
    /// Take the tissue to stay where the model last saw it
    #[arg(long, help_heading = DELAY)]
    pub no_drift: bool,
    #[command(flatten)]
    pub on: On,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "give a number of seconds, 0 or more, as 1.5".into())
}
