//! Overlapped templates: those that were learnt from what collisions leave, and explain no spike alone.

use rayon::prelude::*;
use spikecube_base::ensure;
use spikecube_model::{Preprocessing, Probe, UnitTemplate};

use super::{Places, Residual, all_spikes::AllSpikes};
use crate::{Result, merge::check_order};

/// A template with no more spikes than this may have the company of any that has more, anywhere in its window.
const FEW_SPIKES: usize = 20;
/// Another's company counts only if it fires this many times as often: a driven neuron answers more of its driver's spikes.
const BUSIER: usize = 10;
/// And only within this time: a busier template can also match the spikelets of a complex spike, which come later.
const COLLISION_MS: f64 = 1.3;
/// A neuron is alone at least this share as often as it would be by chance.
const LEAST_ALONE: f64 = 0.15;
/// Chance is measured this many windows away: past a neuron's own burst, and within a network's.
const FLANK_WINDOWS: [i64; 4] = [-8, -5, 5, 8];
/// A neuron would always be in company by no more than this chance.
const CHANCE: f64 = 1e-3;
/// It is plain that one is alone often enough if, of about this many spikes, it is so by this many standard deviations more.
const TRIED_SPIKES: usize = 128;
const TRIED_DEVIATIONS: f64 = 4.0;

/// Whether the spikes `own` lie within `window` of one in the trains `others` nearly always, and not by chance.
fn is_never_alone(own: &[u64], all: &AllSpikes, others: &[usize], window: u64) -> bool {
    let is_other = all.marking(others);
    let is_alone = |time: u64| !all.any_near(time, window, &is_other);
    let alone = |windows: i64| {
        own.iter().map(move |time| time.saturating_add_signed(windows * window as i64)).filter(|&time| is_alone(time))
    };
    let spikes = own.len() as f64;
    // Most neurons need be followed no further than this.
    let tried = own.iter().step_by(own.len() / TRIED_SPIKES + 1);
    let expected = LEAST_ALONE * tried.len() as f64;
    let most = (expected + TRIED_DEVIATIONS * expected.sqrt()).min(LEAST_ALONE * spikes);
    if tried.filter(|&&time| is_alone(time)).nth(most as usize).is_some()
        || alone(0).nth((LEAST_ALONE * spikes) as usize).is_some()
    {
        return false;
    }
    let by_chance = FLANK_WINDOWS.into_iter().flat_map(alone).count() as f64 / FLANK_WINDOWS.len() as f64;
    (1.0 - by_chance / spikes).powf(spikes) < CHANCE && alone(0).count() as f64 <= LEAST_ALONE * by_chance
}

fn check(templates: &[UnitTemplate], trains: &[Vec<u64>]) -> Result<()> {
    ensure!(trains.len() == templates.len(), "{} trains for {} templates", trains.len(), templates.len());
    trains.par_iter().try_for_each(|train| check_order(train))
}

/// Which templates needed far busier ones beside them to explain the traces, at nearly every spike of their ascending `trains`.
///
/// Fails unless there is a train for each, and on times that decrease.
pub fn overlapped_units(
    templates: &[UnitTemplate],
    trains: &[Vec<u64>],
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<bool>> {
    check(templates, trains)?;
    let places = Places::of_templates(probe, templates);
    let all = AllSpikes::new(trains);
    let is_overlapped = |unit: usize| {
        let own = &trains[unit];
        let collision = preprocessing.samples_in(COLLISION_MS);
        // Among fast neurons a wide window is seldom empty, so a few spikes can show their company only in a narrow one.
        let (fewest, windows): (usize, &[usize]) = match own.len() <= FEW_SPIKES {
            true => (FEW_SPIKES, &[preprocessing.samples(), collision, collision / 2]),
            false => (BUSIER * own.len(), &[collision]),
        };
        let mut busier = places.near(unit, preprocessing.radius_um);
        busier.retain(|&other| trains[other].len() > fewest);
        windows.iter().any(|&window| is_never_alone(own, &all, &busier, window as u64))
    };
    Ok((0..templates.len()).into_par_iter().map(is_overlapped).collect())
}

/// Which templates are overlapped if the company of their like counts too: rare ones that are never alone, and `residuals`.
///
/// Templates that were learnt from the collisions of fast neurons make up for each other's errors, and so would stay for good.
/// A neuron is entangled neither with its own residuals, nor with a driver that also fires alone. Fails as
/// [`overlapped_units`] does, and unless there is a verdict on residuals for each template.
pub fn entangled_units(
    templates: &[UnitTemplate],
    trains: &[Vec<u64>],
    residuals: &[Option<Residual>],
    probe: &Probe,
    preprocessing: &Preprocessing,
) -> Result<Vec<bool>> {
    ensure!(residuals.len() == templates.len(), "{} verdicts for {} templates", residuals.len(), templates.len());
    check(templates, trains)?;
    let places = Places::of_templates(probe, templates);
    let all = AllSpikes::new(trains);
    let is_busier = |other: usize, unit: usize| trains[other].len() > BUSIER * trains[unit].len();
    let is_part = |other: usize, unit: usize| {
        let is_locked = |own: Residual| own.leader == unit && 2 * own.locked >= trains[other].len();
        other == unit || residuals[other].is_some_and(is_locked)
    };
    let leans = |unit: usize, on: &dyn Fn(usize) -> bool| {
        let mut near = places.near(unit, preprocessing.radius_um);
        near.retain(|&other| !is_part(other, unit) && on(other));
        near.iter().any(|&other| is_busier(other, unit))
            && is_never_alone(&trains[unit], &all, &near, preprocessing.samples_in(COLLISION_MS) as u64)
    };
    let units = || (0..templates.len()).into_par_iter();
    let leaning: Vec<bool> = units().map(|unit| leans(unit, &|_| true)).collect();
    let is_entangled = |unit: usize| {
        leaning[unit] && leans(unit, &|other| is_busier(other, unit) || leaning[other] || residuals[other].is_some())
    };
    Ok(units().map(is_entangled).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spikes_that_nearly_all_have_company_are_overlaps() {
        let busy: Vec<u64> = (1..2_000).map(|spike| spike * 1_000).collect();
        let all = AllSpikes::new(std::slice::from_ref(&busy));
        let judge = |beside: usize, alone: usize| {
            let lags = [vec![25; beside], vec![500; alone]].concat();
            let own: Vec<u64> = busy.iter().zip(lags).map(|(time, lag)| time + lag).collect();
            is_never_alone(&own, &all, &[0], 50)
        };
        assert!(judge(6, 0));
        assert!(judge(36, 3));
        assert!(!judge(5, 1), "one of a few is alone");
        assert!(!judge(30, 9), "it also fires alone");
        assert!(judge(1_720, 270));
        assert!(!judge(1_660, 330), "too few are tried to tell, so all are counted");
    }

    #[test]
    fn a_neuron_that_fires_only_in_the_bursts_of_a_network_is_no_overlap() {
        let bursts = (1..50).map(|burst| burst * 100_000);
        let network: Vec<u64> = bursts.clone().flat_map(|start| (start..start + 2_000).step_by(80)).collect();
        let own: Vec<u64> = bursts.map(|start| start + 1_010).collect();
        assert!(!is_never_alone(&own, &AllSpikes::new(&[network]), &[0], 50));
    }
}
