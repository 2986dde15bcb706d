//! Telling whether a file has changed.

use std::path::Path;

use flate2::Crc;
use rayon::prelude::*;

use crate::{Result, files::DataFile};

/// A thread reads this much at a time, and sums it from the cache.
const PIECE_BYTES: usize = 1 << 18;

/// The CRC-32 of a file. All threads share it, since the features are most of a result.
pub(super) fn crc32(path: &Path) -> Result<u32> {
    let file = DataFile::open(path)?;
    let of_piece = |buffer: &mut Vec<u8>, piece: u64| {
        let start = piece * PIECE_BYTES as u64;
        buffer.resize((file.size - start).min(PIECE_BYTES as u64) as usize, 0);
        file.read(start, buffer)?;
        let mut crc = Crc::new();
        crc.update(buffer);
        Ok(crc)
    };
    let joined = |mut earlier: Crc, later: Crc| {
        earlier.combine(&later);
        Ok(earlier)
    };
    let pieces = (0..file.size.div_ceil(PIECE_BYTES as u64)).into_par_iter();
    pieces.map_init(Vec::new, of_piece).try_reduce(Crc::new, joined).map(|crc| crc.sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lists that earlier releases left in their folders hold that sum.
    #[test]
    fn pieces_add_up_to_the_sum_of_the_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("bytes");
        for len in [0, 1, PIECE_BYTES, 7 * PIECE_BYTES + 5] {
            let bytes: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            std::fs::write(&path, &bytes).unwrap();
            let mut whole = Crc::new();
            whole.update(&bytes);
            assert_eq!(crc32(&path).unwrap(), whole.sum(), "{len} bytes");
        }
    }
}
