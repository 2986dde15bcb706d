//! The `spikecube` command.

fn main() {}
