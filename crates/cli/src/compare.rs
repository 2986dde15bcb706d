//! `spikecube compare`.

use std::path::PathBuf;

use clap::Args;
use spikecube_report::{Comparison, Group, Review};

use crate::{
    Result,
    console::{print, say, warn},
};

const EXAMPLES: &str = "Examples:
  spikecube compare sorted kilosort4
  spikecube compare sorted curated --json --out comparison.html";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Compare {
    /// A Phy folder of any sorter
    #[arg(value_name = "A")]
    a: PathBuf,
    /// Another, of the same recording
    #[arg(value_name = "B")]
    b: PathBuf,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Also write a page, with the waveforms and amplitudes of each match
    #[arg(long, value_name = "PAGE.html")]
    out: Option<PathBuf>,
}

pub fn run(args: &Compare) -> Result<()> {
    let a = Review::open(&args.a)?;
    let b = Review::open(&args.b)?;
    let comparison = Comparison::new(&a.folder().sorting, &b.folder().sorting)?;
    if let Some(out) = &args.out {
        comparison.write_page([&a, &b], out)?;
        say(format!("page: {}", out.display()));
    }
    print(if args.json { comparison.to_json() } else { table(&comparison.groups) })?;
    let counts: Vec<_> =
        comparison.counts.iter().map(|(verdict, count)| format!("{count} {}", verdict.as_str())).collect();
    say(if counts.is_empty() { "neither result has spikes".into() } else { counts.join(", ") });
    if !counts.is_empty() && comparison.groups.iter().all(|group| group.links.is_empty()) {
        warn(&["no unit matches: are both results of one recording, with times counted from the same sample?".into()]);
    }
    Ok(())
}

fn table(groups: &[Group]) -> String {
    let listed = |units: &[u32]| match units {
        [] => "-".into(),
        _ => units.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
    };
    let cells = |group: &Group| {
        let verdict = group.verdict.as_str().into();
        let agreement = format!("{:.3}", group.agreement);
        [verdict, listed(&group.a), listed(&group.b), group.spikes_a.to_string(), group.spikes_b.to_string(), agreement]
    };
    let header = ["verdict", "A", "B", "spikes in A", "spikes in B", "agreement"].map(String::from);
    let line = |[verdict, a, b, in_a, in_b, agreement]: [String; 6]| {
        format!("{verdict:13} {a:11} {b:11} {in_a:>11} {in_b:>12} {agreement:>10}")
    };
    [header].into_iter().chain(groups.iter().map(cells)).map(line).collect::<Vec<_>>().join("\n")
}
