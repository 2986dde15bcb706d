//! The checks of `spikecube-synapse`.

mod detection;
mod hdbscan;
mod knn;
mod matching;
mod plain_matching;
mod recording;
mod scene;
mod units;
mod waveforms;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    detection::register(suite);
    hdbscan::register(suite);
    knn::register(suite);
    matching::register(suite);
    recording::register(suite);
    units::register(suite);
    waveforms::register(suite);
}
