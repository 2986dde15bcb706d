//! Sharing the device's memory between chunks in flight and chunks kept for later passes.

use spikecube_core::Buffer;

use crate::{Error, Result, chunks::Chunks, run::Run};

const MIB: u64 = 1 << 20;
/// The budget where the device does not say how much it has, or is the processor itself.
const DEFAULT_BYTES: u64 = 4096 * MIB;
/// The pages that one chunk in flight holds at most, and those of the templates and their sums.
const WORKER_PAGES: u64 = 4;
const FIXED_PAGES: u64 = 4;
/// CubeCL's pool of small allocations.
const SMALL_BYTES: u64 = 32 * MIB;
/// More workers than this only queue behind each other.
const MOST_WORKERS: usize = 12;

/// What a budget allows. It changes the speed of a sort, never its result.
pub(crate) struct Allowance {
    pub workers: usize,
    pub kept_chunks: usize,
}

/// Fails on a budget too small for one chunk, with the least that would do.
pub(crate) fn plan(run: &Run, chunks: &Chunks, budget: Option<u64>) -> Result<Allowance> {
    let (info, limits, samples) = (run.source.info(), run.device.limits(), chunks.samples() as u64);
    let stored = samples * info.frame_bytes() as u64;
    let traces = (samples * info.channels.len() as u64 * 4).max(stored);
    if traces + MIB > limits.buffer_bytes {
        let most = run.settings.chunk_s * limits.buffer_bytes as f64 / traces as f64 * 0.8;
        return Err(Error::invalid(format!(
            "a chunk takes {} MiB, and the largest buffer of {} is {} MiB: set chunk_s to {most:.2} or less",
            traces / MIB,
            run.device,
            limits.buffer_bytes / MIB
        )));
    }
    // CubeCL sizes its pages to the largest buffer so far. One that holds two chunks is seldom outgrown.
    let page_bytes = (2 * traces + MIB).max(16 * MIB).min(limits.buffer_bytes - MIB);
    let page = page_bytes + 2 * MIB;
    let worker = WORKER_PAGES * page * if page < 2 * traces { 2 } else { 1 } + run.device.upload_overhead(stored);
    let fixed = FIXED_PAGES * page + SMALL_BYTES;
    let share = limits.memory_bytes.filter(|_| limits.cpu_cores.is_none()).map_or(DEFAULT_BYTES, |bytes| bytes / 2);
    let budget = budget.unwrap_or(share.max(fixed + worker));
    if budget < fixed + worker {
        return Err(Error::invalid(format!(
            "a memory budget of {} MiB is too small for this recording: give at least {}MiB",
            budget / MIB,
            (fixed + worker).div_ceil(MIB)
        )));
    }
    let wanted =
        if run.device.is_host() { rayon::current_num_threads() / 2 + 1 } else { rayon::current_num_threads() + 1 };
    let workers = wanted.min(MOST_WORKERS).min(((budget - fixed) / worker) as usize);
    let spare_pages = (budget - fixed - workers as u64 * worker) / page;
    // On the processor, the system's file cache keeps the chunks.
    let kept_chunks =
        if limits.cpu_cores.is_some() { 0 } else { (spare_pages * (page_bytes / (stored + 1024))) as usize };
    if !run.device.is_host() {
        Buffer::<u32, 1>::empty(run.device, [page_bytes as usize / 4])?;
    }
    Ok(Allowance { workers, kept_chunks })
}
