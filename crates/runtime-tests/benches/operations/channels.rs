//! Ingest, peaks, statistics and operations across channels.

use spikecube_core::{Buffer, Device};
use spikecube_ops::{
    ingest::{Column, Ingest},
    linalg::{Covariance, Ica, IcaOptions, ProbabilisticPca},
    peaks::{Conditions, Polarity, candidates, find_peaks},
    spatial::{ChannelMatrix, CommonReference, Row},
    stats::{self, Welch, WelchOptions},
};
use spikecube_runtime_tests::Bench;

use crate::rows::{Rows, Traces};

/// The peers' threshold, in standard deviations.
const HEIGHT: f32 = 3.5;

pub fn register(bench: &mut Bench) {
    Rows::at_each_shape(bench, |rows| {
        peaks(rows);
        across_channels(rows);
        statistics(rows);
    });
}

fn peaks(rows: &mut Rows) {
    let channels = rows.shape[0];
    let heights = |device: &Device| Buffer::from_slice(device, [channels], &vec![HEIGHT; channels]);
    rows.measure("peak_candidates", 1.0, heights, |heights, traces| {
        candidates(traces, heights, Polarity::Negative, 0..traces.shape()[1], traces.len() / 1000)
    });
    let mut conditions = Conditions::default();
    (conditions.height, conditions.distance) = (f64::from(HEIGHT)..=f64::INFINITY, 30);
    rows.measure("find_peaks", 1.0, |_| Ok(conditions), |it, traces| find_peaks(traces, it, traces.len() / 1000));
}

fn across_channels(rows: &mut Rows) {
    let channels = rows.shape[0];
    let columns: Vec<_> = (0..channels).map(|index| Column::new(index, 0.0, 0.195)).collect();
    let frames = |traces: &Traces| Buffer::<i16, 2>::zeros(traces.device(), [traces.shape()[1], channels + 1]);
    let ingest = |device: &Device| Ingest::<f32>::new(device, channels + 1, &columns);
    rows.measure_on("ingest", 1.5, ingest, frames, |it, frames, _| it.apply(frames));

    // Traces that were referenced before have a median of zero, which is found at once: each call gets a fresh copy.
    let groups = vec![0; channels];
    let median = |device: &Device| CommonReference::median(device, &groups, &[]);
    rows.measure_on("common_median", 2.0, median, Traces::try_clone, |it, traces, _| it.apply(traces));
    let average = |device: &Device| CommonReference::average(device, &groups, &[]);
    rows.measure_on("common_average", 2.0, average, Traces::try_clone, |it, traces, _| it.apply(traces));

    let band = |row: usize| (row.saturating_sub(20)..channels.min(row + 20)).map(|input| (input, 0.1)).collect();
    let band: Vec<Row> = (0..channels).map(band).collect();
    let matrix = |device: &Device| ChannelMatrix::new(device, channels, band.clone());
    rows.measure("channel_matrix_40", 2.0, matrix, |it, traces| it.apply(traces));
    rows.measure("channel_matrix_40_made_anew", 2.0, |_| Ok(()), |(), traces| matrix(traces.device())?.apply(traces));
    let covariance = |device: &Device| Covariance::new(device, channels);
    rows.measure("covariance", 1.0, covariance, |it, traces| it.add(traces, 0..traces.shape()[1]));
    rows.measure("probabilistic_pca_3", 1.0, covariance, |it, traces| {
        it.add(traces, 0..traces.shape()[1])?;
        ProbabilisticPca::fit(it, 3)
    });
    let mut options = IcaOptions::new(channels.min(32));
    options.max_iterations = 20;
    options.tolerance = 0.0;
    let name = format!("fast_ica_{}_i{}", options.components, options.max_iterations);
    rows.measure(&name, 1.0, |_| Ok(options), |it, traces| Ica::fit(traces, it));
}

fn statistics(rows: &mut Rows) {
    let plain = [stats::mean, stats::variance, stats::median, stats::noise_level];
    for (name, statistic) in ["mean", "variance", "median", "noise_level"].into_iter().zip(plain) {
        rows.measure(name, 1.0, |_| Ok(()), |(), traces| statistic(traces));
    }
    rows.measure("histogram_100", 1.0, |_| Ok(100), |bins, traces| stats::histogram(traces, -5.0..=5.0, *bins));
    for segment in [256, 30_000] {
        let mut options = WelchOptions::new(30_000.0);
        options.segment = segment;
        rows.measure(
            &format!("welch_{segment}"),
            1.0,
            |device| Welch::new(device, &options),
            |it, traces| it.apply(traces),
        );
    }
    let pairs: Vec<_> = (1..rows.shape[0]).map(|channel| (channel - 1, channel)).collect();
    rows.measure("cross_correlation_61", 1.0, |_| Ok(pairs), |it, traces| stats::cross_correlation(traces, it, 30));
}
