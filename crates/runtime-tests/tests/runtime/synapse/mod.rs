//! The checks of `spikecube-synapse`.

mod metrics;

use spikecube_runtime_tests::Suite;

pub fn register(suite: &mut Suite) {
    metrics::register(suite);
}
