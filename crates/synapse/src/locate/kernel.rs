use spikecube_core::{
    Buffer, Real, Result,
    interop::{Queue, cubecl, cubecl::prelude::*, elem, launch},
};

use super::{DAMPING, FARTHEST_UM, LOWEST_UM, START_UM, STEP_UM};
use crate::{Neighbourhoods, Spikes, staging::NO_CHANNEL};

/// Each unit reads lines of its own, so a chunk's few spikes are spread over as many caches as can be.
const FITTED_IN_A_CUBE: usize = 32;

/// One unit projects one neighbour's features on the main channel's. `products` is `[spike, width]`.
#[cube(launch)]
fn project_on_main<F: Float>(
    features: &[F],
    count: &[u32],
    products: &mut [f32],
    capacity: usize,
    components: usize,
    width: usize,
    #[define(F)] _type: ElemType,
) {
    if ABSOLUTE_POS < min(count[0] as usize, capacity) * width {
        let mut sum = 0.0f32;
        for component in 0..components {
            let main = (ABSOLUTE_POS / width * components + component) * width;
            sum += f32::cast_from(features[main]) * f32::cast_from(features[main + ABSOLUTE_POS % width]);
        }
        products[ABSOLUTE_POS] = max(sum, 0.0);
    }
}

#[cube]
fn moved(from: f32, step: f32, least: f32) -> f32 {
    clamp(from + clamp(step, -STEP_UM, STEP_UM), least, FARTHEST_UM)
}

/// One unit places one spike. `table` is `[channel, width]`, `offsets` `[channel, width, 2]` and `places` `[spike, 4]`.
///
/// With `m` the field of a unit source at each site and `g` its gradient, one pass over the sites gathers the sums of
/// the normal equations, from which the source's strength is then eliminated.
#[cube(launch)]
fn fit_sources(
    products: &[f32],
    spike_channels: &[u32],
    count: &[u32],
    table: &[u32],
    centres: &[f32],
    offsets: &[f32],
    places: &mut [f32],
    capacity: usize,
    channels: usize,
    width: usize,
    steps: usize,
) {
    if ABSOLUTE_POS < min(count[0] as usize, capacity) {
        let main = min(spike_channels[ABSOLUTE_POS] as usize, channels - 1);
        let energy = products[ABSOLUTE_POS * width];
        let mut x = 0.0f32;
        let mut y = 0.0f32;
        let mut z = 0.0f32;
        if energy > 0.0 {
            let scale = 1.0 / energy;
            let mut mass = 0.0f32;
            for at in 0..width {
                let site = main * width + at;
                let weight = select(table[site] != NO_CHANNEL, products[ABSOLUTE_POS * width + at] * scale, 0.0);
                mass += weight;
                x += weight * offsets[2 * site];
                y += weight * offsets[2 * site + 1];
            }
            x /= mass;
            y /= mass;
            z = select(steps > 0, START_UM, 0.0);
            for _ in 0..steps {
                // The upper triangle of the products of [gx, gy, gz, m, amplitude].
                let mut sums = Array::<f32>::new(25usize);
                #[unroll]
                for at in 0..25usize {
                    sums[at] = 0.0;
                }
                for at in 0..width {
                    let site = main * width + at;
                    // With no branch, the loads of several sites are under way at once.
                    let is_there = table[site] != NO_CHANNEL;
                    let (dx, dy) = (offsets[2 * site] - x, offsets[2 * site + 1] - y);
                    let m = select(is_there, (dx * dx + dy * dy + z * z).inverse_sqrt(), 0.0);
                    let mut terms = Array::<f32>::new(5usize);
                    terms[0] = dx * m * m * m;
                    terms[1] = dy * m * m * m;
                    terms[2] = -z * m * m * m;
                    terms[3] = m;
                    terms[4] = select(is_there, products[ABSOLUTE_POS * width + at] * scale, 0.0);
                    #[unroll]
                    for row in 0..4usize {
                        #[unroll]
                        for column in row..5usize {
                            sums[row * 5 + column] += terms[row] * terms[column];
                        }
                    }
                }
                // Scaled by the field's energy, so that the determinant stays within f32.
                let (mm, ma) = (sums[18], sums[19]);
                let (mx, my, mz) = (sums[3] / mm, sums[8] / mm, sums[13] / mm);
                let (xx, yy, zz) = (sums[0] / mm - mx * mx, sums[6] / mm - my * my, sums[12] / mm - mz * mz);
                let (xy, xz, yz) = (sums[1] / mm - mx * my, sums[2] / mm - mx * mz, sums[7] / mm - my * mz);
                let (bx, by, bz) = (sums[4] / ma - mx, sums[9] / ma - my, sums[14] / ma - mz);
                let ridge = DAMPING * max(xx + yy + zz, 0.0) + 1e-9;
                let (a, b, c) = (xx + ridge, yy + ridge, zz + ridge);
                let (ixx, ixy, ixz) = (b * c - yz * yz, xz * yz - xy * c, xy * yz - xz * b);
                let (iyy, iyz, izz) = (a * c - xz * xz, xy * xz - a * yz, a * b - xy * xy);
                let determinant = a * ixx + xy * ixy + xz * ixz;
                if determinant > 0.0 {
                    x = moved(x, (ixx * bx + ixy * by + ixz * bz) / determinant, -FARTHEST_UM);
                    y = moved(y, (ixy * bx + iyy * by + iyz * bz) / determinant, -FARTHEST_UM);
                    z = moved(z, (ixz * bx + iyz * by + izz * bz) / determinant, LOWEST_UM);
                }
            }
        }
        places[ABSOLUTE_POS * 4] = centres[2 * main] + x;
        places[ABSOLUTE_POS * 4 + 1] = centres[2 * main + 1] + y;
        places[ABSOLUTE_POS * 4 + 2] = z;
        places[ABSOLUTE_POS * 4 + 3] = energy.sqrt();
    }
}

pub(super) fn locate<F: Real>(
    queue: &Queue,
    features: &Buffer<F, 3>,
    spikes: &Spikes,
    near: &Neighbourhoods,
    steps: usize,
    places: &mut Buffer<f32, 2>,
) -> Result<()> {
    let ([capacity, components, width], count) = (features.shape(), spikes.count().buffer());
    let mut products = Buffer::<f32, 2>::empty(features.device(), [capacity, width])?;
    let grid = queue.elementwise(products.len());
    launch!(queue, project_on_main, grid, features, count, &mut products, capacity, components, width, elem::<F>())?;
    let (centres, offsets) = near.geometry();
    let units = queue.limits().cube_units.min(FITTED_IN_A_CUBE);
    let grid = queue.tiles(capacity.div_ceil(units), units);
    launch!(
        queue,
        fit_sources,
        grid,
        &products,
        spikes.channels(),
        count,
        near.table(),
        centres,
        offsets,
        places,
        capacity,
        near.channels(),
        width,
        steps
    )
}
