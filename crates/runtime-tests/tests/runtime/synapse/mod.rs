//! The checks of `spikecube-synapse`.

use spikecube_runtime_tests::Suite;

pub fn register(_suite: &mut Suite) {}
