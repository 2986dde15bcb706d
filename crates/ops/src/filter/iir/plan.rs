//! A cascade as the kernels take it.
//!
//! A section is realised in powers of `δ = z − ρ`, where `ρ` is whichever of −1, 0 and 1 is nearest its poles:
//!
//! ```text
//! u = x − α₁ w₁ − α₂ w₂      y = β₀ u + β₁ w₁ + β₂ w₂      w₂ ← ρ w₂ + w₁      w₁ ← ρ w₁ + u
//! ```
//!
//! The coefficients are then the poles' small distances from `ρ`, which `f32` holds to full precision. In powers of
//! `z`, a cutoff of 1 Hz at 30 kHz hangs on `1 + a₁ + a₂ = 4e-8`, which it cannot hold at all.

use std::f64::consts::PI;

use spikecube_core::{Buffer, Device, Result, Wide};

use crate::filter::{
    Sos,
    design::{dc_gain, pole_radius, section_gain},
};

/// A section's row of the table: `ρ, α₁, α₂, β₀, β₁, β₂`; `w₁, w₂` when the cascade's input has always been 1; the
/// levels of its scan; and for each level `k`, the 2 × 2 matrix that advances its state by `2^k` runs.
pub(super) const ROW: usize = MATRICES + 4 * UNITS.ilog2() as usize;
pub(super) const STEADY: usize = 6;
pub(super) const LEVELS: usize = 8;
pub(super) const MATRICES: usize = 9;

const UNITS: usize = 256;
/// The samples that a unit keeps in registers. It is odd, so that units read shared memory from different banks.
const RUN: usize = 31;
/// The same, where a cube is a single thread of a processor.
const LONE_RUN: usize = 255;

pub(super) struct Plan<S: Wide> {
    /// A row for each section, then the cascade's gain at 0 Hz.
    pub table: Buffer<S, 2>,
    /// `[level, state, state]`: what advances the state of the whole cascade by `2^level` tiles, while it lasts.
    pub leaps: Buffer<S, 3>,
    pub sections: usize,
    pub units: usize,
    pub run: usize,
    pub reach: usize,
}

impl<S: Wide> Plan<S> {
    pub(super) fn new(device: &Device, sos: &Sos, reach: usize) -> Result<Self> {
        let limits = device.limits();
        let fitting = limits.shared_bytes.min(32 << 10) / size_of::<S>() / RUN;
        let units = limits.cube_units.min(UNITS).min(1 << fitting.max(1).ilog2());
        let run = if units == 1 { LONE_RUN } else { RUN };

        let sections = balanced(sos);
        let forms: Vec<_> = sections.iter().map(|section| shifted(section).map(|term| S::of(term).as_f64())).collect();
        let mut table = vec![0.0; sections.len() * ROW];
        let mut level = 1.0;
        for ((row, section), form) in table.chunks_mut(ROW).zip(&sections).zip(&forms) {
            let far = level / (1.0 + section[4] + section[5]);
            row[..STEADY].copy_from_slice(form);
            row[STEADY..LEVELS].copy_from_slice(&[(1.0 - form[0]) * far, far]);
            level *= dc_gain(section);
        }

        let states = 2 * sections.len();
        let mut leap = advance(&forms, run);
        for k in 0..units.ilog2() as usize {
            for (index, row) in table.chunks_mut(ROW).enumerate() {
                let corner = 2 * index * (states + 1);
                row[MATRICES + 4 * k..][..4].copy_from_slice(&[0, 1, states, states + 1].map(|at| leap[corner + at]));
                // The hundredth allows for a double pole, whose response has a factor that grows.
                if pole_radius(&sections[index]).powi((run << k) as i32) > S::EPSILON / 100.0 {
                    row[LEVELS] += 1.0;
                }
            }
            leap = square(&leap, states);
        }
        table.push(level);

        let levels = (2 * reach).div_ceil(units * run).next_power_of_two().ilog2() as usize;
        let leaps = std::iter::successors(Some(leap), |leap| Some(square(leap, states))).take(levels).flatten();
        Ok(Self {
            table: Buffer::from_slice(device, [1, table.len()], &table.into_iter().map(S::of).collect::<Vec<_>>())?,
            leaps: Buffer::from_slice(device, [levels, states, states], &leaps.map(S::of).collect::<Vec<_>>())?,
            sections: sections.len(),
            units,
            run,
            reach,
        })
    }

    /// The samples of one cube.
    pub(super) fn tile(&self) -> usize {
        self.units * self.run
    }
}

/// The same filter with each section's gain peaking near 1, but for the last. SciPy puts the whole gain in the first,
/// where that of a narrow filter is too small for `f32`.
fn balanced(sos: &Sos) -> Vec<[f64; 6]> {
    let mut sections = sos.sections().to_vec();
    let mut owed = 1.0;
    for (left, section) in sections.iter_mut().rev().enumerate().rev() {
        let resonance = (-section[4] / (1.0 + section[5])).acos();
        let peak = [0.0, resonance, PI].map(|angle| section_gain(section, angle)).into_iter().fold(0.0, f64::max);
        // A power of two, which changes no digit.
        let scale = if left == 0 { owed } else { (-peak.log2().round().clamp(-900.0, 900.0)).exp2() };
        section[..3].iter_mut().for_each(|term| *term *= scale);
        owed /= scale;
    }
    sections
}

/// `[ρ, α₁, α₂, β₀, β₁, β₂]`.
fn shifted(&[b0, b1, b2, _, a1, a2]: &[f64; 6]) -> [f64; 6] {
    let rho = (-a1 / 2.0 * 1.25).round();
    [rho, 2.0 * rho + a1, (rho + a1) * rho + a2, b0, 2.0 * rho * b0 + b1, (rho * b0 + b1) * rho + b2]
}

/// The matrix that advances the cascade's state by `steps` samples of no input.
fn advance(forms: &[[f64; 6]], steps: usize) -> Vec<f64> {
    let states = 2 * forms.len();
    let mut matrix = vec![0.0; states * states];
    for column in 0..states {
        matrix[column * (states + 1)] = 1.0;
        for _ in 0..steps {
            let mut value = 0.0;
            for (index, [rho, a1, a2, b0, b1, b2]) in forms.iter().enumerate() {
                let at = 2 * index * states + column;
                let (near, far) = (matrix[at], matrix[at + states]);
                let drive = value - a1 * near - a2 * far;
                value = b0 * drive + b1 * near + b2 * far;
                (matrix[at], matrix[at + states]) = (rho * near + drive, rho * far + near);
            }
        }
    }
    matrix
}

fn square(matrix: &[f64], side: usize) -> Vec<f64> {
    let entry = |row: usize, column: usize| (0..side).map(|k| matrix[row * side + k] * matrix[k * side + column]).sum();
    (0..side * side).map(|at| entry(at / side, at % side)).collect()
}
