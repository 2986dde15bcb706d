//! Every operation on every backend, against the host or a plain reference.

mod ops;
mod primitives;
mod synapse;

use spikecube_runtime_tests::Suite;

fn main() -> std::process::ExitCode {
    Suite::run(|suite| {
        primitives::register(suite);
        ops::register(suite);
        synapse::register(suite);
    })
}
