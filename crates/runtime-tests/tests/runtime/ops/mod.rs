//! The checks of `spikecube-ops`.

mod ingest;
mod linalg;
mod peaks;
mod spatial;
mod stats;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    ingest::register(suite);
    linalg::register(suite);
    peaks::register(suite);
    spatial::register(suite);
    stats::register(suite);
}
