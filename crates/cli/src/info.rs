//! `spikecube info`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spikecube_model::Probe;

use crate::{
    Result,
    args::Info,
    console::{counted, print, warn},
    input::{Input, Opened},
};

/// As `2.5` or `0 to 3`.
fn span(values: impl Iterator<Item = f64>) -> String {
    let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    let [least, most] = [least, most].map(|value| value as f32);
    if least == most { least.to_string() } else { format!("{least} to {most}") }
}

fn layout(probe: &Probe) -> String {
    let [x, y] = [0, 1].map(|axis| span(probe.positions().iter().map(|position| position[axis])));
    format!("{}, x {x} µm, y {y} µm", counted(BTreeSet::from_iter(probe.shanks()).len(), "shank"))
}

pub fn run(args: &Info) -> Result<()> {
    let probes = match args.recording.describe()? {
        Input::Run(run) if run.probes.len() > 1 => run.probes,
        input => {
            let opened = input.into_only()?;
            warn(&opened.origin.warnings);
            return if args.json { print(&opened.description) } else { show(&opened) };
        }
    };
    let mut listed = Vec::new();
    for probe in probes {
        let opened = probe.recording.map(Opened::from);
        opened.iter().for_each(|opened| warn(&opened.origin.warnings));
        if args.json {
            let mut described = opened.as_ref().map_or_else(|error| json!({ "error": error.to_string() }), parsed);
            described["name"] = probe.name.into();
            listed.push(described);
            continue;
        }
        print(format!("{}:", probe.name))?;
        match opened {
            Ok(opened) => show(&opened)?,
            Err(error) => print(format!("cannot be opened {error}"))?,
        }
        print("")?;
    }
    if args.json { print(format!("{:#}", json!({ "probes": listed }))) } else { Ok(()) }
}

fn parsed(opened: &Opened) -> Value {
    serde_json::from_str(&opened.description).expect("a description is JSON")
}

fn show(opened: &Opened) -> Result<()> {
    let info = opened.source.info();
    let described = parsed(opened);
    let text = |key: &str| described[key].as_str().map(str::to_owned);
    let spanned = |list: &Option<Vec<f64>>, unit: &str| {
        list.as_ref().filter(|list| !list.is_empty()).map(|list| format!("{} {unit}", span(list.iter().copied())))
    };
    let length = described["samples"].as_u64().map(|samples| format!("{:.3} s, {samples} samples", info.seconds()));
    let shifts = match described["sample_shifts_corrected"].as_bool() {
        Some(true) => Some("already corrected".into()),
        _ => spanned(&info.sample_shifts, "of a sample"),
    };
    let files =
        described["files"].as_array().into_iter().flatten().map(|file| ("file", file.as_str().map(str::to_owned)));
    let rows = [("format", text("format")), ("stream", text("stream"))].into_iter().chain(files).chain([
        ("sample rate", Some(format!("{} Hz", info.sample_rate))),
        ("length", length),
        ("first sample at", described["start_s"].as_f64().map(|start_s| format!("{start_s:.3} s"))),
        ("channels", Some(format!("{} neural of {} stored", info.channels.len(), info.stored_channels))),
        ("sample type", Some(info.sample_type.to_string())),
        ("gain", spanned(&info.uv_per_bit, "µV per bit")),
        ("probe", info.probe.as_ref().map(layout)),
        ("sample shifts", shifts),
    ]);
    let refusal = opened.source.check_sortable().err().map(|why| ("cannot be sorted", Some(why.to_string())));
    rows.chain(refusal)
        .try_for_each(|(name, value)| print(format!("{name:17}{}", value.as_deref().unwrap_or("unknown"))))
}
