//! Writing a result: the Phy folder and `spikecube.json`.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::Path,
};

use serde_json::json;
use spikecube_io::phy::{self, Export, Features};

use crate::{
    Origin, Result, Sorted,
    assign::{Assigned, PHY_COMPONENTS, feature_width},
    error::failed,
    finish::Finished,
    learn::unit::Shape,
    prepare::Prepared,
    run::Run,
    track::Motions,
};

/// The layout of `spikecube.json` and of the files beside it.
const FORMAT_VERSION: u32 = 1;

/// Where a result is written, and where it will end up.
pub(crate) struct Destination<'a> {
    pub origin: &'a Origin,
    pub staging: &'a Path,
    pub last: &'a Path,
    /// The file of every matched spike's features.
    pub features: &'a Path,
}

/// Writes the Phy folder, and gives its warnings.
pub(crate) fn write_phy(
    to: &Destination,
    prepared: &Prepared,
    shapes: &[Shape],
    assigned: &Assigned,
    finished: &Finished,
    sorted: &Sorted,
) -> Result<Vec<String>> {
    let (calibration, layout) = (prepared.calibration, prepared.layout());
    let (good, channels) = (&calibration.good, calibration.whole_probe.channels());
    let mut info = prepared.run.source.info().clone();
    info.probe = Some(calibration.whole_probe.clone());
    let unit = |(&leader, unit): (&usize, &crate::Unit)| {
        let (near, waveform) = shapes[leader].sparse(&layout);
        phy::Unit::new(
            near.iter().map(|&channel| good[channel as usize] as u32).collect(),
            waveform.to_vec(),
            unit.label,
        )
    };
    let units: Vec<_> = finished.leaders.iter().zip(&finished.units).map(unit).collect();

    // Phy multiplies rows of samples from the right. A channel that was left out passes through.
    let mut whitening: Vec<f32> = (0..channels * channels).map(|at| f32::from(at % (channels + 1) == 0)).collect();
    let mut inverse = whitening.clone();
    for (row, weights) in calibration.whitening.rows().iter().enumerate() {
        weights.iter().for_each(|&(column, weight)| {
            whitening[good[column] * channels + good[row]] = (weight / calibration.unit_uv) as f32
        });
        for (column, &value) in finished.unwhitening.col_as_slice(row).iter().enumerate() {
            inverse[good[row] * channels + good[column]] = (value * calibration.unit_uv) as f32;
        }
    }

    let positions: Vec<[f32; 2]> = finished.kept().map(|spike| assigned.positions[spike]).collect();
    let names = finished.units.first().map_or(&[][..], |unit| &unit.metrics);
    let columns: Vec<Vec<f64>> =
        (0..names.len()).map(|at| finished.units.iter().map(|unit| unit.metrics[at].1).collect()).collect();
    let mut export = Export::new(&info, sorted.sorting.times(), sorted.sorting.units(), &units);
    export.columns = names.iter().zip(&columns).map(|(metric, values)| (metric.0, &values[..])).collect();
    (export.template_peak, export.whitening) = (Some(layout.before), Some((&whitening[..], &inverse[..])));
    (export.amplitudes, export.spike_positions) = (Some(&sorted.amplitudes[..]), Some(&positions[..]));
    (export.data_files, export.data_offset) = (&to.origin.files[..], to.origin.offset);
    (export.similar, export.final_folder) = (Some(&finished.similar[..]), Some(to.last));

    // A short neighbourhood is filled with other channels, whose features are 0: Phy needs each row's to differ.
    let width = feature_width(layout.near);
    let rows = |template: usize| {
        let near = layout.near.of(shapes[template].channel as usize);
        near.iter().copied().chain((0..).filter(|channel| !near.contains(channel))).take(width).collect::<Vec<u32>>()
    };
    let rows: Vec<Vec<u32>> = (0..shapes.len()).map(rows).collect();
    let listed: Vec<u32> = finished
        .leaders
        .iter()
        .flat_map(|&leader| &rows[leader])
        .map(|&channel| good[channel as usize] as u32)
        .collect();
    let mut file = BufReader::with_capacity(1 << 20, File::open(to.features).map_err(failed("read", to.features))?);
    let (mut spikes, mut stored) =
        (finished.spike_units.iter().zip(&assigned.units), vec![0f32; PHY_COMPONENTS * width]);
    let fill = |_: usize, block: &mut [f32]| {
        for features in block.chunks_mut(stored.len()) {
            for (&unit, &template) in spikes.by_ref() {
                let action = || format!("cannot read {}", to.features.display());
                file.read_exact(bytemuck::cast_slice_mut(&mut stored))
                    .map_err(|cause| spikecube_model::Error::io(action(), cause))?;
                let Some(&leader) = finished.leaders.get(unit as usize) else { continue };
                features.copy_from_slice(&stored);
                // A merged template's spikes move to their leader's channels.
                for (at, channel) in rows[leader].iter().enumerate().filter(|_| leader != template as usize) {
                    let from = rows[template as usize].iter().position(|own| own == channel);
                    (0..PHY_COMPONENTS)
                        .for_each(|pc| features[pc * width + at] = from.map_or(0.0, |from| stored[pc * width + from]));
                }
                break;
            }
        }
        Ok(())
    };
    Ok(phy::write(to.staging, &export, Some(Features::new(PHY_COMPONENTS, width, &listed, fill)))?)
}

/// Writes `spikecube.json`.
pub(crate) fn write_summary(to: &Destination, prepared: &Prepared, motions: &Motions, sorted: &Sorted) -> Result<()> {
    let Run { source, device, settings, range, .. } = prepared.run;
    let info = source.info();
    let motion = motions.iter().map(|(shank, motion)| {
        let rounded = |row: &[f64]| row.iter().map(|value| (value * 100.0).round() / 100.0).collect::<Vec<_>>();
        let rows: Vec<_> = motion.displacement_um().chunks(motion.depths_um().len()).map(rounded).collect();
        json!({ "shank": shank, "times_s": motion.times_s(), "depths_um": motion.depths_um(), "displacement_um": rows })
    });
    let faults = prepared
        .calibration
        .faults
        .iter()
        .map(|(channel, fault)| json!({ "channel": info.channels[*channel], "reason": fault.to_string() }));
    let summary = json!({
        "format_version": FORMAT_VERSION,
        "version": env!("CARGO_PKG_VERSION"),
        "device": device.to_string(),
        "settings": settings,
        "amplitude_unit": if info.uv_per_bit.is_some() { "µV" } else { "stored units" },
        "recording": {
            "files": to.origin.files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
            "sample_rate": info.sample_rate,
            "channels": info.channels.len(),
            "start_sample": range.start,
            "end_sample": range.end,
            "boundaries": info.boundaries,
        },
        "seconds": sorted.seconds.iter().map(|(stage, seconds)| json!({ "stage": stage, "seconds": seconds })).collect::<Vec<_>>(),
        "peak_memory": { "host_bytes": sorted.peak_host_bytes, "device_bytes": sorted.peak_device_bytes },
        "warnings": sorted.warnings,
        "bad_channels": faults.collect::<Vec<_>>(),
        "blanked": sorted.blanked.iter().map(|stretch| [stretch.start, stretch.end]).collect::<Vec<_>>(),
        "motion": motion.collect::<Vec<_>>(),
    });
    let path = to.staging.join("spikecube.json");
    fs::write(&path, format!("{summary:#}\n")).map_err(failed("write", &path))
}
