//! The `spikecube` command.

fn main() {
    spikecube_cli::main(std::env::args_os().collect(), None)
}
