//! The settings of a clustering.

use spikecube_core::{Result, ensure};

/// Which clusters of the condensed tree become labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Selection {
    /// Those of the greatest total stability: scikit-learn's `eom`.
    #[default]
    ExcessOfMass,
    /// The leaves, which are smaller and more even.
    Leaf,
}

/// The Euclidean options of scikit-learn's `HDBSCAN`, with its meanings and defaults.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The fewest points of a cluster: at least 2, and 5 by default.
    pub min_cluster_size: usize,
    /// The neighbours, the point itself among them, that give its core distance; by default `min_cluster_size`.
    pub min_samples: Option<usize>,
    /// Which clusters become labels.
    pub selection: Selection,
    /// Clusters that part at less than this distance stay together; 0 by default.
    pub cluster_selection_epsilon: f64,
    /// The most points of a cluster that [`Selection::ExcessOfMass`] picks; no limit by default.
    pub max_cluster_size: Option<usize>,
    /// Whether the whole set may be the one cluster; not by default.
    pub allow_single_cluster: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new(5)
    }
}

impl Options {
    /// The defaults, with this `min_cluster_size`.
    pub fn new(min_cluster_size: usize) -> Self {
        Self {
            min_cluster_size,
            min_samples: None,
            selection: Selection::default(),
            cluster_selection_epsilon: 0.0,
            max_cluster_size: None,
            allow_single_cluster: false,
        }
    }

    /// Fails, as a clustering would, if an option is out of range.
    pub fn check(&self) -> Result<()> {
        let (size, epsilon) = (self.min_cluster_size, self.cluster_selection_epsilon);
        ensure!(size >= 2, "min_cluster_size is {size}: use at least 2");
        ensure!(self.min_samples != Some(0), "min_samples is 0: use at least 1, as it counts the point itself");
        ensure!(self.max_cluster_size != Some(0), "max_cluster_size is 0: use at least 1, or leave it out");
        ensure!(
            (0.0..f64::INFINITY).contains(&epsilon),
            "cluster_selection_epsilon is {epsilon}: use a finite distance of at least 0"
        );
        Ok(())
    }

    pub(super) fn samples(&self) -> usize {
        self.min_samples.unwrap_or(self.min_cluster_size)
    }
}
