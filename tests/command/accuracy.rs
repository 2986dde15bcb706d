//! Sorting what tissue gives, and the command's own measures of that.

use spikecube_simulate::{Fault, Options, probes};

use crate::{
    Case, cases,
    lab::Lab,
    signal::{RATE, Signal, tetrode},
};

pub const CASES: &[Case] = cases![troubled_tissue_is_sorted_well];

/// `validate` is many ordinary sorts, which would take a software backend minutes.
pub const HOST_CASES: &[Case] = cases![validate_gets_its_large_units_back];

/// Saves the lowest channels of a Neuropixels 1.0 probe as SpikeGLX does, since only metadata tells sampling shifts.
fn save_as_spikeglx(lab: &Lab, signal: &mut Signal) {
    let (channels, rate) = (signal.probe.channels(), signal.truth.sample_rate());
    let values: Vec<i16> = signal.frames().flat_map(|frame| frame.iter().copied().chain([0])).collect();
    let table: String = (0..384).map(|channel| format!("({channel} 0 0 500 250 1)")).collect();
    let map: String = signal.probe.positions().iter().map(|[x, y]| format!("(0:{x}:{y}:1)")).collect();
    let meta = [
        format!("typeThis=imec\nimDatPrb_pn=NP1000\nimAiRangeMax=0.6\nimSampRate={rate}\nacqApLfSy=384,384,1"),
        format!("nSavedChans={}\nsnsApLfSy={channels},0,1\nsnsSaveChanSubset=0:{},768", channels + 1, channels - 1),
        format!("fileSizeBytes={}\n~imroTbl=(0,384){table}\n~snsGeomMap=(NP1000,1,0,70){map}\n", 2 * values.len()),
    ];
    lab.put("run.imec0.ap.meta", meta.join("\n"));
    lab.put("run.imec0.ap.bin", bytemuck::cast_slice(&values));
}

fn troubled_tissue_is_sorted_well(lab: &Lab) {
    // The smaller is the least probe and length whose motion is followed.
    let (probe, seconds) = lab.size((probes::neuropixels(64), 20.0), (probes::linear(14, 20.0), 10.0));
    let mut options = Options::tissue(probe.unwrap(), seconds);
    let channels = options.probe.channels();
    options.sample_rate = lab.size(30_000.0, RATE as f64);
    (options.uv_per_bit, options.interference_uv) = (2.34375, 5.0);
    options.sample_shifts = Some(probes::neuropixels_sample_shifts(channels).unwrap());
    options.bad_channels = vec![(5, Fault::Flat), (10, Fault::Noisy(10.0))];
    let population = &mut options.population;
    (population.count, population.snr, population.rate_hz) = (channels.div_ceil(4), 8.0..=25.0, 6.0..=15.0);
    (population.drift_um, population.drift_period_s) = (10.0, seconds);
    let mut signal = Signal::new(&options);
    save_as_spikeglx(lab, &mut signal);

    let sorted = lab.sort("run.imec0.ap.bin", "out");
    sorted.assert_warns(&["channel 5 is flat"]);
    sorted.assert_warns(&["channel 10 is noisy"]);
    assert!(sorted.summary["motion"][0]["shank"] == 0, "{}", sorted.stderr);
    // The shares that the yardstick asks for under drift: 140 of 200 units found, and at most 50 extra.
    let (score, units) = (sorted.score(&signal.truth), options.population.count);
    let (found, extra) = (score.well_detected.len(), score.false_positive.len() + score.redundant.len());
    assert!(10 * found >= 7 * units && 4 * extra <= units, "{found} of {units} found, and {extra} extra");
    let good: Vec<_> = sorted.phy.labels.iter().filter(|label| label.1 == "good").map(|label| label.0).collect();
    let honest = good.iter().filter(|unit| score.well_detected.contains(unit)).count();
    assert!(100 * honest >= 90 * good.len() && 100 * honest >= 85 * found, "{honest} of {} good, {found}", good.len());
}

fn validate_gets_its_large_units_back(lab: &Lab) {
    let ended = lab.run(&format!("validate {} --device host", Signal::new(&tetrode(10.0)).save(lab)));
    let cells = |line: &str| line.split_whitespace().map(|cell| cell.parse().ok()).collect::<Option<Vec<f64>>>();
    let rows: Vec<_> = ended.expect(0, &[]).stdout.lines().filter_map(cells).collect();
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), [4.0, 6.0, 8.0, 12.0, 16.0, 24.0]);
    let sum = |rows: &[Vec<f64>], column: usize| rows.iter().map(|row| row[column]).sum::<f64>();
    assert_eq!(sum(&rows, 1), 18.0);
    assert!(sum(&rows[3..], 2) >= 0.7 * sum(&rows[3..], 1), "{}", ended.stdout);
    assert_eq!(std::fs::read_dir(lab.path("")).unwrap().count(), 3, "it writes nothing");
    lab.run("validate data.bin --channels 4 --sample-rate 16000 --end 0.3 --device host").expect(2, &["5 s or more"]);
    lab.resize("zeros.bin", 1 << 20);
    lab.run("validate zeros.bin --channels 4 --sample-rate 16000 --device host").expect(2, &["every channel is flat"]);
}
