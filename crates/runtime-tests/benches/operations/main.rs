//! The operations at the sizes of the peers' benchmarks. `SPIKECUBE_DEVICE` names the device.

mod channels;
mod clustering;
mod filters;
mod rows;
mod spikes;

use spikecube_runtime_tests::Bench;

fn main() -> spikecube_core::Result<()> {
    Bench::run(|bench| {
        channels::register(bench);
        clustering::register(bench);
        filters::register(bench);
        spikes::register(bench);
    })
}
