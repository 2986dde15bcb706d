//! Sharing the device's memory between chunks in flight and chunks kept for later passes.

use spikecube_core::{Buffer, Device};
use spikecube_model::SourceInfo;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::chunks::Chunks;
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// Where the device is the processor itself, the budget is one of this many parts of its memory, or the least.
const HOST_PARTS: u64 = 8;
const LEAST_HOST_BYTES: u64 = 4096 * MIB;
/// The budget on a card that does not say how much it has: half of a small one.
const UNKNOWN_CARD_BYTES: u64 = 1024 * MIB;
/// The pages that one chunk in flight holds at most, and those of the templates and their sums.
const WORKER_PAGES: u64 = 4;
const FIXED_PAGES: u64 = 4;
/// CubeCL's pool of small allocations.
const SMALL_BYTES: u64 = 32 * MIB;
/// Each allocation searches the pages in turn, so what is kept goes in about this many, of at most this many times the size.
const KEPT_PAGES: u64 = 32;
const MOST_GROWTH: u64 = 8;
/// More workers than this only queue behind each other.
const MOST_WORKERS: usize = 10;
/// Enough to keep an idle card busy. They are given at most one of this many parts of the spare memory.
const MOST_AHEAD: u64 = 3;
const AHEAD_PARTS: u64 = 16;

/// What a budget allows. It changes the speed of a pass, never its result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The chunks in flight, each on a thread of its own and with room for 8 buffers of its `f32` traces.
    pub workers: usize,
    /// The chunks that may stay on the device between passes.
    pub kept_chunks: usize,
    /// Those that may stay there whitened, each in the place of its frames.
    pub kept_traces: usize,
    /// Further workers, which whiten chunks for a later pass.
    pub(crate) whitening_ahead: usize,
}

/// The machine's memory, or as much of it as a container or a cluster's job may use.
fn host_memory() -> Option<u64> {
    let own = sysinfo::get_current_pid().ok()?;
    let mut system = System::new();
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    Some(system.process(own)?.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory))
}

impl MemoryPlan {
    /// Fails on a budget too small for one chunk, with the least that would do.
    pub(super) fn new(info: &SourceInfo, device: &Device, chunks: &Chunks, budget: Option<u64>) -> Result<Self> {
        let limits = device.limits();
        let samples = chunks.samples() as u64;
        let stored = samples * info.frame_bytes() as u64;
        let traces = (samples * info.channels.len() as u64 * 4).max(stored);
        if traces + MIB > limits.buffer_bytes {
            let chunk_s = (chunks.samples() - 2 * chunks.margin()) as f64 / info.sample_rate;
            let most = chunk_s * limits.buffer_bytes as f64 / traces as f64 * 0.8;
            return Err(Error::invalid(format!(
                "a chunk takes {} MiB, and the largest buffer of {device} is {} MiB: set chunk_s to {most:.2} or less",
                traces / MIB,
                limits.buffer_bytes / MIB
            )));
        }
        // CubeCL sizes its pages to the largest buffer so far. One that holds two chunks is seldom outgrown.
        let page_bytes = (2 * traces + MIB).max(16 * MIB).min(limits.buffer_bytes - MIB);
        let page = page_bytes + 2 * MIB;
        let worker = WORKER_PAGES * page * if page < 2 * traces { 2 } else { 1 } + device.upload_overhead(stored);
        let fixed = FIXED_PAGES * page + SMALL_BYTES;
        let share = || match limits.memory_bytes {
            _ if limits.cpu_cores.is_some() => (host_memory().unwrap_or(0) / HOST_PARTS).max(LEAST_HOST_BYTES),
            Some(bytes) => bytes / 2,
            None => UNKNOWN_CARD_BYTES,
        };
        let budget = budget.unwrap_or_else(|| share().max(fixed + worker));
        if budget < fixed + worker {
            return Err(Error::invalid(format!(
                "a memory budget of {} MiB is too small for this recording: give at least {}MiB",
                budget / MIB,
                (fixed + worker).div_ceil(MIB)
            )));
        }
        let threads = rayon::current_num_threads();
        let wanted = if device.is_host() { threads / 2 + 1 } else { threads + 1 };
        let workers = wanted.min(MOST_WORKERS).min(((budget - fixed) / worker) as usize);
        let spare = budget - fixed - workers as u64 * worker;
        let ahead = if limits.cpu_cores.is_some() { 0 } else { (spare / AHEAD_PARTS / worker).min(MOST_AHEAD) };
        let spare_pages = (spare - ahead * worker) / page;
        let wanted_pages = spare_pages.min(chunks.count() * stored / page);
        let growth = (wanted_pages / KEPT_PAGES).min(MOST_GROWTH).min((limits.buffer_bytes - MIB) / page_bytes).max(1);
        let kept = |bytes: u64| ((spare_pages - (growth - 1)) * (page_bytes / (bytes + 1024))) as usize;
        if !device.is_host() {
            Buffer::<u32, 1>::empty(device, [(growth * page_bytes) as usize / 4])?;
        }
        // On the processor, the system's file cache keeps the chunks as they are stored.
        let (kept_chunks, kept_traces) = match limits.cpu_cores {
            Some(_) => (0, kept(samples * info.channels.len() as u64 * 2)),
            None => (kept(stored), kept(stored)),
        };
        Ok(Self { workers, kept_chunks, kept_traces, whitening_ahead: ahead as usize })
    }
}
