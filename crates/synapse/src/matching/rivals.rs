//! Which members of a set share a channel, and how much a spike of one can change the score of another.

use std::sync::OnceLock;

use spikecube_core::{Buffer, Result, ensure};

use super::{host_groups::Groups, set::Bank};

/// The words of one member in [`Rivals::layout`]. The lists of rivals follow the last member.
pub(super) const MEMBER: usize = 6;
/// The place among them of its template in the bank.
pub(super) const TEMPLATE: usize = 0;
/// Of the start and end of its rows in the bank.
pub(super) const FIRST_ROW: usize = 1;
pub(super) const END_ROW: usize = 2;
/// Of the start and end, in the layout itself, of its rivals: the members that share a channel with it, ascending.
pub(super) const FIRST_RIVAL: usize = 3;
pub(super) const END_RIVAL: usize = 4;
/// And of itself among them.
pub(super) const ITSELF: usize = 5;

#[derive(Debug)]
pub(super) struct Rivals {
    pub layout: Buffer<u32, 1>,
    /// On a device, for each step of the search that has been made: what [`bound_overlaps`](super::bound_kernel) gives.
    pub bounds: [OnceLock<Buffer<f32, 2>>; 2],
    /// On the host, for each such step.
    pub groups: [OnceLock<Groups>; 2],
    pub most_rows: usize,
    pub most_rivals: usize,
}

fn layout(bank: &Bank, members: &[u32], most: usize) -> Result<Vec<u32>> {
    // For each channel, a bit for each member.
    let words = members.len().div_ceil(64);
    let mut on_channel = vec![0u64; bank.channels * words];
    for (member, &template) in members.iter().enumerate() {
        for &channel in bank.channels_of(template) {
            on_channel[channel as usize * words + member / 64] |= 1 << (member % 64);
        }
    }
    let mut layout = vec![0; members.len() * MEMBER];
    let mut sharing = vec![0u64; words];
    for (member, &template) in members.iter().enumerate() {
        for &channel in bank.channels_of(template) {
            sharing.iter_mut().zip(&on_channel[channel as usize * words..]).for_each(|(all, own)| *all |= own);
        }
        let first = layout.len();
        for (bits, lowest) in sharing.iter_mut().zip((0u32..).step_by(64)) {
            while *bits != 0 {
                layout.push(lowest + bits.trailing_zeros());
                *bits &= *bits - 1;
            }
        }
        let rivals = layout.len() - first;
        ensure!(rivals <= most, "a template shares channels with {rivals} others: match at most {most} in one place");
        let itself = first + layout[first..].partition_point(|&rival| (rival as usize) < member);
        let [first_row, end_row] = [0, 1].map(|next| bank.starts[template as usize + next]);
        let own = [template, first_row, end_row, first as u32, layout.len() as u32, itself as u32];
        layout[member * MEMBER..][..MEMBER].copy_from_slice(&own);
    }
    Ok(layout)
}

impl Rivals {
    /// Fails if a member has more than `most` rivals.
    pub fn new(bank: &Bank, members: &[u32], most: usize) -> Result<Self> {
        let device = bank.rows.device();
        let words = layout(bank, members, most)?;
        let each = words.chunks(MEMBER).take(members.len());
        Ok(Self {
            most_rivals: each.map(|own| (own[END_RIVAL] - own[FIRST_RIVAL]) as usize).max().unwrap_or(0),
            layout: Buffer::from_slice(device, [words.len()], &words)?,
            bounds: Default::default(),
            groups: Default::default(),
            most_rows: members.iter().map(|&template| bank.channels_of(template).len()).max().unwrap_or(0),
        })
    }
}
