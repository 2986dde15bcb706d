//! The checks of `spikecube-synapse`.

mod detection;
mod gmm;
mod graph;
mod hdbscan;
mod kmeans;
mod knn;
mod matching;
mod measures;
mod plain_matching;
mod recording;
mod scene;
mod units;
mod waveforms;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    detection::register(suite);
    gmm::register(suite);
    graph::register(suite);
    hdbscan::register(suite);
    kmeans::register(suite);
    knn::register(suite);
    matching::register(suite);
    measures::register(suite);
    recording::register(suite);
    units::register(suite);
    waveforms::register(suite);
}
