use rayon::prelude::*;
use spikecube_core::Wide;

use super::Contrast;

/// The values that a thread takes at a time.
const PIECE: usize = 1 << 14;

/// Replaces each source's value by the contrast's first derivative there, and gives its second.
pub(super) fn differentiate<S: Wide>(sources: &mut [S], curvatures: &mut [S], contrast: Contrast) {
    let one = S::one();
    sources.par_chunks_mut(PIECE).zip(curvatures.par_chunks_mut(PIECE)).for_each(|(sources, curvatures)| {
        for (source, curvature) in sources.iter_mut().zip(curvatures) {
            let value = *source;
            let square = value * value;
            (*source, *curvature) = match contrast {
                Contrast::LogCosh => {
                    // The library's own tanh takes several times as long.
                    let tanh = one - S::of(2.0) / ((value + value).exp() + one);
                    (tanh, one - tanh * tanh)
                }
                Contrast::Exp => {
                    let bell = (S::of(-0.5) * square).exp();
                    (value * bell, (one - square) * bell)
                }
                Contrast::Cube => (value * square, S::of(3.0) * square),
            };
        }
    });
}
