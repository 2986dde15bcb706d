//! The `spikecube` command.

/// Clustering makes and frees gigabytes on all threads. With glibc's allocator, fresh pages cost a tenth of a sort.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    spikecube_cli::main(std::env::args_os().collect(), None)
}
