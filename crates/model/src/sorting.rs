//! Spikes and the units they belong to.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// Spike times in order, each with its unit's number.
#[derive(Debug, Clone, PartialEq)]
pub struct Sorting {
    sample_rate: f64,
    times: Vec<u64>,
    units: Vec<u32>,
}

impl Sorting {
    /// From each spike's sample and unit. Spikes are put in time order; those at one sample keep the order given.
    ///
    /// Fails on lists of unequal length or a rate that is not positive.
    pub fn new(sample_rate: f64, mut times: Vec<u64>, mut units: Vec<u32>) -> Result<Self> {
        crate::source::check_rate(sample_rate)?;
        if times.len() != units.len() {
            let (times, units) = (times.len(), units.len());
            return Err(Error::invalid(format!("{times} spike times but {units} unit numbers: give one of each")));
        }
        if !times.is_sorted() {
            let mut spikes: Vec<_> = times.into_iter().zip(units).collect();
            spikes.sort_by_key(|spike| spike.0);
            (times, units) = spikes.into_iter().unzip();
        }
        Ok(Self { sample_rate, times, units })
    }

    /// Samples per second.
    pub fn sample_rate(&self) -> f64 {
        self.sample_rate
    }

    /// The sample of each spike, counted from the start of the recording; never decreasing.
    pub fn times(&self) -> &[u64] {
        &self.times
    }

    /// The unit of each spike.
    pub fn units(&self) -> &[u32] {
        &self.units
    }

    /// The times of each unit that has spikes, by unit number.
    pub fn trains(&self) -> BTreeMap<u32, Vec<u64>> {
        let mut trains = BTreeMap::<u32, Vec<u64>>::new();
        for (&time, &unit) in self.times.iter().zip(&self.units) {
            trains.entry(unit).or_default().push(time);
        }
        trains
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spikes_are_put_in_time_order() {
        let sorting = Sorting::new(1e3, vec![9, 2, 2], vec![0, 7, 0]).unwrap();
        assert_eq!((sorting.times(), sorting.units()), (&[2, 2, 9][..], &[7, 0, 0][..]));
        assert_eq!(sorting.trains()[&0], [2, 9]);
    }
}
