//! Matched spikes, before they are given to units.

use crate::{Error, Result};

/// Spikes in time order, a column for each thing that is known of them.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SpikeTable {
    /// The sample of each, from the start of the recording.
    pub times: Vec<u64>,
    /// The index of the template that it matched.
    pub templates: Vec<u32>,
    /// Its size, as a multiple of that template.
    pub amplitudes: Vec<f32>,
    /// Its `[x, y]` on the probe, in µm.
    pub positions: Vec<[f32; 2]>,
}

impl SpikeTable {
    /// The number of spikes.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Adds the spikes of a later stretch.
    pub fn append(&mut self, later: Self) {
        self.times.extend(later.times);
        self.templates.extend(later.templates);
        self.amplitudes.extend(later.amplitudes);
        self.positions.extend(later.positions);
    }

    /// One of its columns, as a list for each of the first `templates`.
    pub fn by_template<T: Copy>(&self, column: &[T], templates: usize) -> Vec<Vec<T>> {
        let mut lists = vec![Vec::new(); templates];
        for (&template, &value) in self.templates.iter().zip(column) {
            lists.get_mut(template as usize).into_iter().for_each(|list| list.push(value));
        }
        lists
    }

    /// Fails unless the columns have one length, the times never decrease, and each spike is of one of `templates`.
    pub fn check(&self, templates: usize) -> Result<()> {
        let lengths = [self.templates.len(), self.amplitudes.len(), self.positions.len()];
        if lengths != [self.len(); 3] {
            let spikes = self.len();
            return Err(Error::invalid(format!(
                "{spikes} spikes have {lengths:?} templates, amplitudes and positions: give one of each"
            )));
        }
        if !self.times.is_sorted() {
            return Err(Error::invalid("the spike times decrease: put them in order"));
        }
        match self.templates.iter().find(|&&template| template as usize >= templates) {
            Some(template) => {
                Err(Error::invalid(format!("a spike has template {template}, but there are {templates}")))
            }
            None => Ok(()),
        }
    }
}
