//! The checks of `spikecube-ops`.

mod chunks;
mod components;
mod dense;
mod envelope;
mod find_peaks;
mod fir;
mod iir;
mod ingest;
mod linalg;
mod peaks;
mod plain_filters;
mod resample;
mod scipy_filters;
mod spatial;
mod stats;
mod template;
mod tones;
mod welch;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    find_peaks::register(suite);
    ingest::register(suite);
    linalg::register(suite);
    peaks::register(suite);
    spatial::register(suite);
    stats::register(suite);
    chunks::register(suite);
    dense::register(suite);
    fir::register(suite);
    iir::register(suite);
    resample::register(suite);
    scipy_filters::register(suite);
    template::register(suite);
    envelope::register(suite);
    tones::register(suite);
    components::register(suite);
    welch::register(suite);
}
