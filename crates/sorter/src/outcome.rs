//! What a stage returns.

use spikecube_model::Warning;

/// A stage's result, with what the user should know about it.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// The result.
    pub value: T,
    /// Its warnings.
    pub warnings: Vec<Warning>,
}

impl<T> Outcome<T> {
    /// The result, once its warnings are added to a list.
    pub fn report_to(self, warnings: &mut Vec<Warning>) -> T {
        warnings.extend(self.warnings);
        self.value
    }
}
