#![doc = include_str!("../README.md")]

mod by_file;
mod calibrate;
mod checkpoint;
mod curate;
mod days;
mod detect;
mod error;
mod isolation;
mod learn;
pub mod live;
mod matcher;
mod motion;
mod outcome;
mod output;
mod pipeline;
pub mod preprocess;
mod rehearse;
mod settings;
pub mod stream;
mod unwhiten;
mod validate;

pub use by_file::{UnitInFile, measure_files};
pub use calibrate::{CalibrateOptions, calibrate, learn_stimuli};
pub use curate::{CurateOptions, Curated, Unit, curate, measure_units};
pub use days::{Earlier, follow};
pub use error::{Error, Result};
pub use learn::{LearnOptions, learn};
pub use matcher::{FEATURE_COMPONENTS, FeatureSample, Matched, Matcher, NoiseLevels, Pushed};
pub use motion::{MotionOptions, estimate_motion, register};
pub use outcome::Outcome;
pub use output::{Origin, Output, add_traces, sort_to_folder};
pub use pipeline::{Options, Sorted, apply, fit, sort};
pub use settings::{Detector, Polarity, Reference, Settings, Splitter};
pub use spikecube_io::events::Event;
pub use spikecube_model::{Day, Identity, Label, SortModel, Warning};
pub use stream::Observer;
pub use validate::{Trial, Validation, validate};

mod clean;

pub use clean::{Band, Written, clean_to_folder};
pub use output::run::{ProbeStep, sort_run};
