//! Sharing out `[channel, sample]` among the host's threads by time.

use rayon::prelude::*;

/// Calls `work(scratch, first sample, rows)` for each stretch of `span` samples, in parallel.
///
/// `rows` holds that stretch of every channel; the last stretch may be shorter. Stretches start at multiples of `span`
/// whatever the number of threads. `scratch` is reused from one stretch to the next.
pub(crate) fn for_each_strip<T: Send, Scratch: Default>(
    traces: &mut [T],
    samples: usize,
    span: usize,
    work: impl Fn(&mut Scratch, usize, &mut [&mut [T]]) + Sync,
) {
    if traces.is_empty() {
        return;
    }
    let share = samples.div_ceil(4 * rayon::current_num_threads()).next_multiple_of(span);
    let mut shares: Vec<Vec<&mut [T]>> = (0..samples.div_ceil(share)).map(|_| Vec::new()).collect();
    for row in traces.chunks_mut(samples) {
        shares.iter_mut().zip(row.chunks_mut(share)).for_each(|(rows, piece)| rows.push(piece));
    }
    shares.into_par_iter().enumerate().for_each_init(Scratch::default, |scratch, (at, rows)| {
        let len = rows[0].len();
        let mut rows: Vec<_> = rows.into_iter().map(|row| row.chunks_mut(span)).collect();
        let mut strip = Vec::with_capacity(rows.len());
        for first in (0..len).step_by(span) {
            strip.clear();
            strip.extend(rows.iter_mut().filter_map(Iterator::next));
            work(scratch, at * share + first, &mut strip);
        }
    });
}

/// Put in a loop whose body works on arrays of lanes, it leaves those as the vectors. Otherwise LLVM may vectorise the
/// loop itself and gather each lane, which is several times slower.
#[inline(always)]
pub(crate) fn keep_lanes() {
    std::hint::black_box(());
}
