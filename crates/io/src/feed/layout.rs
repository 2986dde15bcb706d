//! The frames that a model expects, and whether a source has them.

use spikecube_model::{SampleType, SortModel, SortedChannel, SourceInfo};

use crate::{Error, Result, stream::close};

/// SpikeGLX's server gives a gain to six digits.
const GAIN_TOLERANCE: f64 = 1e-4;

fn uv_per_bit(model: &SortModel, channel: &SortedChannel) -> f64 {
    channel.gain * model.preprocessing.unit_uv
}

/// The description of the model's own recording, with no frames.
pub(super) fn of_model(model: &SortModel, sample_type: SampleType) -> Result<SourceInfo> {
    model.check()?;
    let preprocessing = &model.preprocessing;
    let mut info = SourceInfo::new(preprocessing.sample_rate, 0, preprocessing.stored_channels, sample_type)?;
    // A model keeps neither the column nor the gain of a bad channel, so they are counted on from a sorted one's.
    let first = &preprocessing.channels[0];
    let nearest = |index: usize| preprocessing.channels.iter().rfind(|channel| channel.index <= index).unwrap_or(first);
    let indices = 0..preprocessing.probe.channels();
    info.channels =
        indices.clone().map(|index| (nearest(index).column + index).saturating_sub(nearest(index).index)).collect();
    info.uv_per_bit =
        preprocessing.has_gain().then(|| indices.map(|index| uv_per_bit(model, nearest(index))).collect());
    info.probe = Some(preprocessing.probe.clone());
    info.check()?;
    Ok(info)
}

/// The description of the model's channels in a source that describes itself as `seen`.
///
/// The sort may have left channels out. Fails as [`SortModel::check_source`] does on those that it kept.
pub(super) fn within(model: &SortModel, seen: &SourceInfo) -> Result<SourceInfo> {
    let mut info = of_model(model, seen.sample_type)?;
    if seen.stored_channels != info.stored_channels {
        return Err(Error::invalid(format!(
            "the source has {} columns, and the model is for {}: save the channels that the model's recording had",
            seen.stored_channels, info.stored_channels
        )));
    }
    info.sample_rate = seen.sample_rate;
    info.samples = seen.samples;
    info.boundaries.clone_from(&seen.boundaries);
    let own = &model.preprocessing.probe;
    let mut positions = own.positions().to_vec();
    for channel in &model.preprocessing.channels {
        let Ok(at) = seen.channels.binary_search(&channel.column) else { continue };
        if let Some((gains, seen)) = info.uv_per_bit.as_mut().zip(seen.uv_per_bit.as_ref())
            && !close(seen[at], gains[channel.index], GAIN_TOLERANCE)
        {
            gains[channel.index] = seen[at];
        }
        if let Some(probe) = seen.probe.as_ref().filter(|_| model.preprocessing.is_placed) {
            positions[channel.index] = probe.positions()[at];
        }
    }
    info.probe = Some(spikecube_model::Probe::with_shanks(positions, own.shanks().to_vec())?);
    model.check_source(&info)?;
    Ok(info)
}
