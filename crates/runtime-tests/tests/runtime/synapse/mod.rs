//! The checks of `spikecube-synapse`.

mod hdbscan;
mod knn;
mod metrics;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    hdbscan::register(suite);
    knn::register(suite);
    metrics::register(suite);
}
