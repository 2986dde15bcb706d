//! The `spikecube` command.

/// Clustering makes and frees gigabytes on all threads. With glibc's allocator, fresh pages cost a tenth of a sort.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Freed memory is kept for ten times as long as by default, which outlasts the gaps between chunks and between stages.
#[cfg(target_os = "linux")]
fn keep_freed_memory() {
    /// `mi_option_purge_delay`, which the crate does not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    const MILLISECONDS: std::ffi::c_long = 100;
    // SAFETY: there is no other thread yet.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, MILLISECONDS) }
}

fn main() {
    #[cfg(target_os = "linux")]
    keep_freed_memory();
    // All work goes to one stream, and CUDA takes a tenth of a second to open and close the queues for eight.
    const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if std::env::var_os(CONNECTIONS).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(CONNECTIONS, "1") }
    }
    spikecube_cli::main(std::env::args_os().collect(), None)
}
