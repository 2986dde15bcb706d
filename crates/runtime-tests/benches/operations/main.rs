//! The operations at the sizes of the peers' benchmarks. `SPIKECUBE_DEVICE` names the device.

mod clustering;

use spikecube_runtime_tests::Bench;

fn main() -> spikecube_core::Result<()> {
    Bench::run(|bench| {
        clustering::register(bench);
    })
}
