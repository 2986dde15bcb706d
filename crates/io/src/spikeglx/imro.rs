//! `~imroTbl`: which electrode each channel reads, and at what gain.

use super::meta::{Table, damaged, whole};
use crate::Result;

const KEY: &str = "imroTbl";

#[derive(Clone, Copy)]
pub(super) struct Site {
    pub shank: u32,
    pub electrode: u32,
    /// AP and LF, where the user chooses them.
    pub gains: Option<[f64; 2]>,
}

/// The site of every acquired channel. The table's shape tells the families apart, so a new part number needs no entry.
pub(super) fn sites(table: &Table) -> Result<Vec<Site>> {
    let number = |at: usize| table.header.get(at).and_then(|field| field.parse::<f64>().ok());
    let index = |value: f64| {
        whole(value, u16::MAX.into()).map(|value| value as u32).ok_or_else(|| damaged(KEY, format!("holds {value}")))
    };
    let count = table.entries.len();
    let switched_ultra = table.header.len() == 6;
    let declared = if switched_ultra { Some(24.0) } else { number(table.header.len().saturating_sub(1)) };
    if count == 0 || declared != Some(count as f64) {
        return Err(damaged(KEY, format!("has {count} entries, but its header is ({})", table.header.join(","))));
    }
    if table.entries.iter().enumerate().any(|(at, entry)| entry.first() != Some(&(at as f64))) {
        return Err(damaged(KEY, "does not list its entries in order"));
    }
    let unknown = || damaged(KEY, format!("has entries of {} values, as no known probe has", table.entries[0].len()));
    if switched_ultra {
        let gains = number(3).zip(number(4)).map(<[f64; 2]>::from);
        let site = |channel| {
            let [_, first, second] = table.entries[ultra_group(channel) as usize][..] else { return Err(unknown()) };
            Ok(Site {
                shank: 0,
                electrode: ultra_electrode(channel, number(1), [index(first)?, index(second)?]),
                gains,
            })
        };
        return (0..384).map(site).collect();
    }
    // Phase 3A has a serial number and an option in its header, and no high-pass flag in its entries.
    let phase_3a = table.header.len() == 3;
    let site = |entry: &Vec<f64>| match entry[..] {
        [channel, bank, _, ap, lf, ..] if phase_3a || entry.len() == 6 => {
            Ok(Site { shank: 0, electrode: index(channel + bank * count as f64)?, gains: Some([ap, lf]) })
        }
        [_, _, _, electrode] => Ok(Site { shank: 0, electrode: index(electrode)?, gains: None }),
        [_, shank, _, _, electrode] => Ok(Site { shank: index(shank)?, electrode: index(electrode)?, gains: None }),
        _ => Err(unknown()),
    };
    table.entries.iter().map(site).collect()
}

/// NP1110 switches its channels in 24 groups: the even and the odd ones of each block of 32.
fn ultra_group(channel: u32) -> u32 {
    channel / 32 * 2 + channel % 2
}

/// A bank of NP1110 is 48 rows of 8 columns, and a group covers a patch of 8 rows by 2 columns in it.
fn ultra_electrode(channel: u32, column_mode: Option<f64>, banks: [u32; 2]) -> u32 {
    let (group, odd) = (ultra_group(channel), channel % 2 == 1);
    // An odd group fills its patch from the opposite corner.
    let place = if odd { 15 - channel % 32 / 2 } else { channel % 32 / 2 };
    let column = |bank: u32| {
        // Odd banks swap the outer patches with the inner; every other run of four banks swaps a patch's columns.
        let patch = [0, 3, 1, 2][group as usize % 4] ^ (bank % 2);
        2 * patch + ((place % 2) ^ (bank / 4 % 2))
    };
    // The inner column of a patch is the one nearer the middle of the shank.
    let inner = (column(banks[0]) % 2 == 1) == (column(banks[0]) < 4);
    let second = column_mode == Some(if inner { 1.0 } else { 0.0 });
    let bank = banks[usize::from(second)];
    8 * (48 * bank + 8 * (group / 4) + place / 2) + column(bank)
}
