//! The verdict on a unit.

/// A verdict on a unit, in Phy's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Label {
    /// One neuron.
    Good,
    /// Spikes of several neurons.
    Mua,
    /// No spikes of a neuron.
    Noise,
}

impl Label {
    /// Phy's word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Mua => "mua",
            Self::Noise => "noise",
        }
    }
}
