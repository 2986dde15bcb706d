//! The band-passed recording behind a Phy folder, for its report and its metrics.

use std::ops::Range;

use spikecube_core::{Buffer, Device};
use spikecube_model::{Preprocessing, Probe, SortedChannel, Source};
use spikecube_ops::{
    filter::ZeroPhase,
    ingest::{Column, Ingest},
    spatial::CommonReference,
};
use spikecube_report::{Review, Traces};

use crate::{
    CalibrateOptions, Error, Result, Settings,
    calibrate::choose_reference,
    preprocess::band_pass,
    stream::{check_source, stored_values},
};

/// In this many periods of its lower edge, the filter's ringing falls under a hundredth.
const MARGIN_PERIODS: f64 = 1.5;

/// Gives `review` the traces of `source`, the recording that its folder was sorted from.
///
/// They have the band and the reference of its sort, or the default ones if another sorter wrote it. Only short pieces
/// are read, so they are filtered on the host. Fails, and changes nothing, on a recording that lacks the folder's
/// channels or spikes.
pub fn add_traces<'a>(review: &mut Review<'a>, source: &'a dyn Source) -> Result<()> {
    check_source(source)?;
    let info = source.info();
    let columns = match &review.folder().channel_map {
        Some(map) => map.iter().map(|&column| column as usize).collect(),
        None => info.channels.clone(),
    };
    if let Some(column) = columns.iter().find(|&&column| column >= info.stored_channels) {
        let stored = info.stored_channels;
        return Err(Error::invalid(format!(
            "channel_map.npy has column {column}, but the recording stores {stored}: correct n_channels_dat in params.py"
        )));
    }
    let of_source = |column: &usize| Some(info.uv_per_bit.as_ref()?[info.channels.binary_search(column).ok()?]);
    let recorded = review.record().and_then(|record| record.recording.uv_per_bit.clone());
    let gains =
        recorded.filter(|gains| gains.len() == columns.len()).or_else(|| columns.iter().map(of_source).collect());

    let filter = Filter::new(&preprocessing(review, source, &columns)?, &columns, gains.as_deref())?;
    let read = move |frames| {
        filter.read(source, frames).map_err(|error| match error {
            Error::Data(error) => error,
            other => spikecube_model::Error::invalid(other.to_string()),
        })
    };
    Ok(review.set_traces(Traces::new(info.samples, columns.len(), gains.is_some(), read))?)
}

/// The band, and the channels that vote for the reference.
fn preprocessing(review: &Review, source: &dyn Source, columns: &[usize]) -> Result<Preprocessing> {
    let record = review.record();
    // Those of an earlier release may not be today's.
    let settings: Settings =
        record.and_then(|record| serde_json::from_value(record.settings.clone()).ok()).unwrap_or_default();
    let shanks = review.folder().channel_shanks.clone().unwrap_or_else(|| vec![0; columns.len()]);
    let mut info = source.info().clone();
    info.probe = Some(Probe::with_shanks(vec![[0.0; 2]; columns.len()], shanks)?);
    let mut preprocessing = CalibrateOptions::from(&settings).outline(&info)?;
    let is_bad =
        |column: usize| record.is_some_and(|record| record.bad_channels.iter().any(|bad| bad.channel == column));
    for index in (0..columns.len()).filter(|&index| !is_bad(columns[index])) {
        let mut channel = SortedChannel::default();
        channel.index = index;
        preprocessing.channels.push(channel);
    }
    choose_reference(&mut preprocessing, settings.reference)?;
    Ok(preprocessing)
}

struct Filter {
    device: Device,
    margin: u64,
    ingest: Ingest<f32>,
    band: ZeroPhase<f32>,
    reference: CommonReference<f32>,
}

impl Filter {
    fn new(preprocessing: &Preprocessing, columns: &[usize], gains: Option<&[f64]>) -> Result<Self> {
        let device = Device::host();
        let column = |(at, &column): (usize, &usize)| Column::new(column, 0.0, gains.map_or(1.0, |gains| gains[at]));
        let scaled: Vec<_> = columns.iter().enumerate().map(column).collect();
        let groups: Vec<_> = preprocessing.probe.shanks().iter().map(|&shank| shank as usize).collect();
        let votes = |index: &usize| preprocessing.channels.iter().any(|own| own.index == *index && own.referenced);
        let masked: Vec<_> = (0..columns.len()).filter(|index| !votes(index)).collect();
        Ok(Self {
            margin: (MARGIN_PERIODS * preprocessing.sample_rate / preprocessing.band_hz[0]) as u64,
            ingest: Ingest::new(&device, preprocessing.stored_channels, &scaled)?,
            band: band_pass(&device, preprocessing)?,
            reference: CommonReference::median(&device, &groups, &masked)?,
            device,
        })
    }

    /// `[channel, sample]`.
    fn read(&self, source: &dyn Source, frames: Range<u64>) -> Result<Vec<f32>> {
        let info = source.info();
        let padded = frames.start.saturating_sub(self.margin)..(frames.end + self.margin).min(info.samples);
        let local = |frame: u64| (frame - padded.start) as usize;
        let mut stored = stored_values(source, padded.clone())?;
        stored.iter_mut().for_each(|value| *value = if value.is_finite() { *value } else { 0.0 });
        let stored = Buffer::from_slice(&self.device, [local(padded.end), info.stored_channels], &stored)?;
        let mut traces = self.band.apply(&self.ingest.apply(&stored)?)?;
        self.reference.apply(&mut traces)?;
        let rows = traces.as_host()?.chunks(local(padded.end));
        Ok(rows.map(|row| &row[local(frames.start)..local(frames.end)]).collect::<Vec<_>>().concat())
    }
}
