//! The channels near each channel.

use rayon::prelude::*;
use spikecube_core::{Buffer, Device, Result, ensure};
use spikecube_model::Probe;

/// The widest neighbourhood. It bounds the loops of the kernels that walk one.
const MOST_NEIGHBOURS: usize = 1024;

/// For each channel, the channels near it on its own shank: itself first, then by distance, ties to the lower index.
///
/// All rows have one width; a short one ends in [`Neighbourhoods::PADDING`].
///
/// ```
/// use spikecube_core::Device;
/// use spikecube_model::Probe;
/// use spikecube_synapse::Neighbourhoods;
///
/// let probe = Probe::new(vec![[0.0, 0.0], [0.0, 20.0], [0.0, 40.0]])?;
/// let near = Neighbourhoods::new(&Device::host(), &probe, 25.0, 8)?;
/// assert_eq!((near.width(), near.of(1), near.of(2)), (3, &[1, 0, 2][..], &[2, 1][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Neighbourhoods {
    rows: Vec<Vec<u32>>,
    table: Buffer<u32, 2>,
    offsets: Buffer<f32, 3>,
    centres: Buffer<f32, 2>,
}

impl Neighbourhoods {
    /// The entry that fills a short row of [`Neighbourhoods::table`].
    pub const PADDING: u32 = u32::MAX;

    /// The `most` nearest channels within `radius_um`, which may be infinite.
    ///
    /// Fails on a negative radius, and unless `most` is from 1 to 1,024.
    pub fn new(device: &Device, probe: &Probe, radius_um: f64, most: usize) -> Result<Self> {
        ensure!(radius_um >= 0.0, "the neighbourhood's radius is {radius_um} µm: use 0 or more");
        ensure!(
            (1..=MOST_NEIGHBOURS).contains(&most),
            "{most} channels in a neighbourhood: use 1 to {MOST_NEIGHBOURS}"
        );
        let (channels, positions) = (probe.channels(), probe.positions());
        let row = |centre: usize| {
            let others =
                (0..channels).filter(|&c| c != centre && (positions[c][1] - positions[centre][1]).abs() <= radius_um);
            let mut near: Vec<_> = others.map(|c| (probe.distance(centre, c), c as u32)).collect();
            near.retain(|(distance, _)| distance.is_finite() && *distance <= radius_um);
            near.sort_by(|a, b| a.0.total_cmp(&b.0));
            [centre as u32].into_iter().chain(near.iter().map(|near| near.1)).take(most).collect()
        };
        let rows: Vec<Vec<u32>> = (0..channels).into_par_iter().map(row).collect();
        let width = rows.iter().map(Vec::len).max().unwrap_or(1);
        let (mut table, mut offsets) = (vec![Self::PADDING; channels * width], vec![[0.0; 2]; channels * width]);
        for (centre, row) in rows.iter().enumerate() {
            for (at, &channel) in (centre * width..).zip(row) {
                table[at] = channel;
                offsets[at] = [0, 1].map(|axis| (positions[channel as usize][axis] - positions[centre][axis]) as f32);
            }
        }
        let centres: Vec<f32> = positions.as_flattened().iter().map(|&value| value as f32).collect();
        Ok(Self {
            table: Buffer::from_slice(device, [channels, width], &table)?,
            offsets: Buffer::from_slice(device, [channels, width, 2], offsets.as_flattened())?,
            centres: Buffer::from_slice(device, [channels, 2], &centres)?,
            rows,
        })
    }

    /// The number of channels.
    pub fn channels(&self) -> usize {
        self.rows.len()
    }

    /// The length of the longest row.
    pub fn width(&self) -> usize {
        self.table.shape()[1]
    }

    /// The neighbours of `channel`, without padding; none for a channel that the probe lacks.
    pub fn of(&self, channel: usize) -> &[u32] {
        self.rows.get(channel).map_or(&[], Vec::as_slice)
    }

    /// `[channel, neighbour]` on the device, for a kernel.
    pub fn table(&self) -> &Buffer<u32, 2> {
        &self.table
    }

    /// Each channel's `[x, y]`, and each neighbour's `[x, y]` relative to it.
    pub(crate) fn geometry(&self) -> (&Buffer<f32, 2>, &Buffer<f32, 3>) {
        (&self.centres, &self.offsets)
    }

    /// Checks that these are the neighbourhoods of `channels` channels on `device`.
    pub(crate) fn check(&self, device: &Device, channels: usize) -> Result<()> {
        ensure!(
            self.channels() == channels,
            "the neighbourhoods are of a probe with {} channels, but the traces have {channels}",
            self.channels()
        );
        self.table.check("neighbourhoods", device, self.table.shape())
    }
}
