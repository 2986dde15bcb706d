//! `spikecube info`.

use std::collections::BTreeSet;

use spikecube_model::{Probe, Source};

use crate::{
    Result,
    args::Info,
    console::{counted, print, warn},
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
    let recording = args.recording.open()?;
    let (info, described) = (recording.info(), recording.describe());
    warn(recording.warnings());
    if args.json {
        return print(described);
    }
    let described: serde_json::Value = serde_json::from_str(&described).expect("a description is JSON");
    let text = |key: &str| described[key].as_str().map(str::to_owned);
    let spanned = |list: &Option<Vec<f64>>, unit: &str| {
        list.as_ref().filter(|list| !list.is_empty()).map(|list| format!("{} {unit}", span(list.iter().copied())))
    };
    let length = described["samples"].as_u64().map(|samples| format!("{:.3} s, {samples} samples", info.seconds()));
    let shifts = match described["sample_shifts_corrected"].as_bool() {
        Some(true) => Some("already corrected".into()),
        _ => spanned(&info.sample_shifts, "of a sample"),
    };
    let files = recording.data_files().iter().map(|file| ("file", Some(file.display().to_string())));
    let rows = [("format", text("format")), ("stream", text("stream"))].into_iter().chain(files).chain([
        ("sample rate", Some(format!("{} Hz", info.sample_rate))),
        ("length", length),
        ("channels", Some(format!("{} neural of {} stored", info.channels.len(), info.stored_channels))),
        ("sample type", Some(info.sample_type.to_string())),
        ("gain", spanned(&info.uv_per_bit, "µV per bit")),
        ("probe", info.probe.as_ref().map(layout)),
        ("sample shifts", shifts),
    ]);
    let refusal = recording.check_sortable().err().map(|why| ("cannot be sorted", Some(why.to_string())));
    rows.chain(refusal)
        .try_for_each(|(name, value)| print(format!("{name:17}{}", value.as_deref().unwrap_or("unknown"))))
}
