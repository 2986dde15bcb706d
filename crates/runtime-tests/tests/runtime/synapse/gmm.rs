//! Gaussian mixtures against a plain loop and scikit-learn.

use std::f64::consts::TAU;

use spikecube_core::{Buffer, Device};
use spikecube_ops::linalg::dense::symmetric_eigen;
use spikecube_runtime_tests::{Outcome, Suite, assert_close, for_devices, for_host, numbers};
use spikecube_synapse::{
    gmm::{
        Covariance, MAX_DIMENSIONS, Mixture, Options, Points, ResidentSets, fit, fit_resident, fit_sets,
        score_resident, score_sets,
    },
    kmeans,
};

use super::{
    kmeans::{along_x, blobs, fixture, widened},
    knn::rounded,
};

const KINDS: [(Covariance, &str); 3] =
    [(Covariance::Full, "full"), (Covariance::Diagonal, "diag"), (Covariance::Tied, "tied")];

pub fn register(suite: &mut Suite) {
    for_devices!(suite, matches_a_plain_loop, matches_scikit_learn, ends_each_set_by_itself, survives_flat_components);
    for_devices!(suite, takes_more_components_than_fit_in_shared_memory, takes_resident_sets);
    for_host!(suite, refuses_bad_input);
}

fn fixed(components: usize, covariance: Covariance, iterations: usize) -> Options {
    let mut options = Options::new(components);
    options.covariance = covariance;
    options.max_iterations = iterations;
    options.tolerance = 0.0;
    options
}

/// One component, as a textbook has it.
struct Normal {
    weight: f64,
    mean: Vec<f64>,
    covariance: Vec<f64>,
}

/// The components that `shares[point][component]` give.
fn maximise(points: &[&[f64]], shares: &[Vec<f64>], options: &Options) -> Vec<Normal> {
    let size = points[0].len();
    let normal = |component: usize| {
        let sum = |term: &dyn Fn(&[f64]) -> f64| -> f64 {
            points.iter().zip(shares).map(|(point, shares)| shares[component] * term(point)).sum()
        };
        let count = sum(&|_| 1.0);
        let mean: Vec<f64> = (0..size).map(|at| sum(&|point| point[at]) / count).collect();
        let entry = |i: usize, j: usize| sum(&|point| (point[i] - mean[i]) * (point[j] - mean[j])) / count;
        let covariance = (0..size * size).map(|at| entry(at / size, at % size)).collect();
        Normal { weight: count / points.len() as f64, mean, covariance }
    };
    let mut normals: Vec<_> = (0..options.components).map(normal).collect();
    for at in 0..size * size {
        let pooled = normals.iter().map(|normal| normal.weight * normal.covariance[at]).sum();
        let on_diagonal = at / size == at % size;
        for normal in &mut normals {
            let entry = match options.covariance {
                Covariance::Tied => pooled,
                Covariance::Diagonal if !on_diagonal => 0.0,
                _ => normal.covariance[at],
            };
            normal.covariance[at] = entry + if on_diagonal { f64::from(options.regularisation) } else { 0.0 };
        }
    }
    normals
}

/// The weighted densities, as `[point][component]`.
fn densities(points: &[&[f64]], normals: &[Normal]) -> spikecube_core::Result<Vec<Vec<f64>>> {
    let size = points[0].len();
    let mut densities = vec![Vec::new(); points.len()];
    for normal in normals {
        let eigen = symmetric_eigen(size, &normal.covariance)?;
        for (point, densities) in points.iter().zip(&mut densities) {
            let along = |(variance, axis): (&f64, &[f64])| {
                let offset: f64 = (0..size).map(|at| axis[at] * (point[at] - normal.mean[at])).sum();
                (-0.5 * offset * offset / variance).exp() / (TAU * variance).sqrt()
            };
            densities
                .push(normal.weight * eigen.values.iter().zip(eigen.vectors.chunks(size)).map(along).product::<f64>());
        }
    }
    Ok(densities)
}

/// The tolerances allow for the 1e-5 of each variance that a fit adds to it, over a few iterations and deviations.
fn check_iterations(device: &Device, values: &[f32], dimensions: usize, options: &Options) -> Outcome {
    let points = Points::new(values, dimensions)?;
    let values = widened(values);
    let rows: Vec<_> = values.chunks(dimensions).collect();
    let start = kmeans::cluster(device, points, &kmeans::Options::new(options.components))?;
    let whole = |&label: &u32| (0..options.components as u32).map(|component| f64::from(component == label)).collect();
    let mut normals = maximise(&rows, &start.labels().iter().map(whole).collect::<Vec<Vec<f64>>>(), options);
    for _ in 0..options.max_iterations {
        let mut shares = densities(&rows, &normals)?;
        for shares in &mut shares {
            let sum: f64 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share /= sum);
        }
        normals = maximise(&rows, &shares, options);
    }
    let found = fit(device, points, options)?;
    let all = |part: fn(&Normal) -> Vec<f64>| normals.iter().flat_map(part).collect::<Vec<_>>();
    assert_eq!((found.iterations(), found.converged()), (options.max_iterations, false));
    assert_close(&widened(&found.weights()), &all(|normal| vec![normal.weight]), 1e-5);
    assert_close(&widened(&found.means()), &all(|normal| normal.mean.clone()), 1e-4);
    assert_close(&widened(found.covariances()), &all(|normal| normal.covariance.clone()), 2e-4);

    let scores = found.score(device, points)?;
    let densities = densities(&rows, &normals)?;
    let expected: Vec<f64> = densities.iter().map(|densities| densities.iter().sum::<f64>().ln()).collect();
    assert_close(&widened(&scores.log_densities), &expected, 1e-3);
    for (&label, densities) in scores.labels.iter().zip(&densities) {
        assert!(densities.iter().all(|&density| density <= 1.001 * densities[label as usize]));
    }
    Ok(())
}

fn matches_a_plain_loop(device: &Device) -> Outcome {
    let values = blobs(1, 1300, 3, 3, 1.5);
    KINDS.into_iter().try_for_each(|(kind, _)| check_iterations(device, &values, 3, &fixed(3, kind, 2)))
}

/// In 8 dimensions, the points are loaded as vectors.
fn takes_more_components_than_fit_in_shared_memory(device: &Device) -> Outcome {
    let mut options = fixed(90, Covariance::Full, 1);
    options.regularisation = 0.5;
    check_iterations(device, &blobs(2, 200, 8, 3, 1.0), 8, &options)
}

fn matches_scikit_learn(device: &Device) -> Outcome {
    let fixture = fixture();
    let values = rounded::<f32>(&numbers(&fixture["points"]));
    let held_out = rounded::<f32>(&numbers(&fixture["held_out"]));
    for (kind, name) in KINDS {
        let expected = |part: &str| numbers(&fixture[format!("{name}_{part}")]);
        let found = fit(device, Points::new(&values, 3)?, &fixed(3, kind, 5))?;
        let means = found.means();
        assert_close(&along_x(&found.weights(), &means), &expected("weights"), 1e-5);
        assert_close(&along_x(&means, &means), &expected("means"), 1e-4);
        assert_close(&along_x(found.covariances(), &means), &expected("covariances"), 2e-4);
        let scores = found.score(device, Points::new(&held_out, 3)?)?;
        assert_close(&widened(&scores.log_densities), &expected("log_densities"), 1e-3);
        assert_close(&[scores.log_likelihood()], &[expected("log_densities").iter().sum()], 1e-2);
    }
    Ok(())
}

fn ends_each_set_by_itself(device: &Device) -> Outcome {
    let values = [blobs(1, 1100, 3, 1, 0.0), blobs(2, 90, 3, 3, 1e4), blobs(3, 200, 3, 3, 2.0)];
    let mut sets = values.iter().map(|values| Points::new(values, 3)).collect::<Result<Vec<_>, _>>()?;
    let mut options = Options::new(3);
    options.kmeans_iterations = 2;
    let found = fit_sets(device, &sets, &options)?;
    assert!(found.iter().all(Mixture::converged) && found[0].iterations() > found[1].iterations());
    for (&set, found) in sets.iter().zip(&found) {
        assert_eq!(*found, fit(device, set, &options)?);
    }
    options.tolerance = 0.0;
    options.max_iterations = found[2].iterations();
    assert_eq!(found[2].covariances(), fit(device, sets[2], &options)?.covariances());

    sets[1] = Points::new(&[], 3)?;
    for ((scores, mixture), &set) in score_sets(device, &found, &sets)?.iter().zip(&found).zip(&sets) {
        assert_eq!((scores, scores.labels.len()), (&mixture.score(device, set)?, set.len()));
    }
    Ok(())
}

/// The second set starts within a group of densities, and alone it does not.
fn takes_resident_sets(device: &Device) -> Outcome {
    let values = blobs(1, 1150, 3, 3, 2.0);
    let points = Buffer::from_slice(device, [1150, 3], &values)?;
    let sets = ResidentSets::new(&points, &[45, 1105])?;
    let mut options = fixed(3, Covariance::Full, 2);
    options.kmeans_iterations = 1;
    let found = fit_resident(&sets, &options)?;
    let scores = score_resident(&found, &sets)?;
    for (found, rows) in found.iter().zip(sets.rows()) {
        let set = Points::new(&values[3 * rows.start..3 * rows.end], 3)?;
        assert_eq!(*found, fit(device, set, &options)?);
        let alone = found.score(device, set)?;
        assert_eq!(scores.labels.to_vec()?[rows.clone()], alone.labels);
        assert_eq!(scores.log_densities.to_vec()?[rows.clone()], alone.log_densities);
    }
    Ok(())
}

fn survives_flat_components(device: &Device) -> Outcome {
    // Two distinct points leave the third component empty, and each variance is the regularisation.
    let values = [1e3, 0.1, 0.0, -3.0, 0.7, 0.0].repeat(20);
    let points = Points::new(&values, 3)?;
    let mut options = fixed(3, Covariance::Full, 2);
    let found = fit(device, points, &options)?;
    assert_close(&widened(&found.weights()), &[0.5, 0.5, 0.0], 1e-6);
    let peak = 0.5f64.ln() - 1.5 * (TAU * 1e-6).ln();
    assert_close(&widened(&found.score(device, points)?.log_densities), &[peak; 40], 1e-4);
    let far = found.score(device, Points::new(&[1e12; 3], 3)?)?.log_likelihood();
    assert!(far.is_finite() && far < -1e20);

    // On a line, at a scale whose rounding is far above the regularisation.
    let line: Vec<f32> = blobs(1, 200, 1, 3, 5.0).iter().flat_map(|at| [100.0 * at, 70.0 * at, -30.0 * at]).collect();
    let line = Points::new(&line, 3)?;
    assert!(fit(device, line, &options)?.score(device, line)?.log_likelihood().is_finite());

    options.regularisation = 0.0;
    let message = fit_sets(device, &[line, points], &options).unwrap_err().to_string();
    assert!(message.contains("set 1 has a singular covariance"), "{message}");
    Ok(())
}

fn refuses_bad_input(device: &Device) -> Outcome {
    let points = Points::new(&[1.0, 2.0, 4.0, 8.0], 1)?;
    let wide = Points::new(&[1.0; MAX_DIMENSIONS + 1], MAX_DIMENSIONS + 1)?;
    let mut negative = Options::new(1);
    negative.regularisation = -1.0;
    let mixtures = [fit(device, points, &Options::new(1))?, fit(device, points, &Options::new(2))?];
    for (error, cause) in [
        (fit(device, points, &Options::new(5)).err(), "4 points, too few for 5"),
        (fit(device, points, &Options::new(0)).err(), "components is 0"),
        (fit(device, points, &negative).err(), "regularisation is -1"),
        (fit(device, wide, &Options::new(1)).err(), "the limit is 32"),
        (mixtures[0].score(device, wide).err(), "its mixture was fitted to 1"),
        (score_sets(device, &mixtures, &[points]).err(), "2 mixtures cannot score 1 sets"),
        (score_sets(device, &mixtures, &[points, points]).err(), "mixture 1 differs"),
    ] {
        assert!(error.is_some_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    Ok(())
}
