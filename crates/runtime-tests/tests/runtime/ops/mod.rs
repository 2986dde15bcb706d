//! The checks of `spikecube-ops`.

use spikecube_runtime_tests::Suite;

pub fn register(_suite: &mut Suite) {}
