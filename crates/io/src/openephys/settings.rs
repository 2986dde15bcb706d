//! `settings.xml`: the Neuropixels streams of a signal chain, and where their electrodes are.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use roxmltree::{Document, Node};
use spikecube_model::{MAX_CHANNELS, Probe, SourceInfo};

use crate::{
    Error, Result,
    files::{self, bad, excerpt},
    neuropixels::{Base, Part},
};

/// Neuropixels LF bands run at 2.5 kHz and AP bands at 30 kHz.
pub(super) const LOWEST_AP_RATE: f64 = 10_000.0;

/// An electrode's position and shank.
type Site = ([f64; 2], u32);

/// One band of one probe.
#[derive(Debug, Clone)]
pub(crate) struct Band {
    /// The stream's name; before GUI 0.6, `<processor>.<index>`.
    pub name: String,
    pub serial: String,
    pub processor: String,
    pub sample_rate: f64,
    /// The columns that the source gives; a sync channel is past the sites.
    columns: usize,
    /// What each record node stores of it, in the order of the chain.
    stored: Vec<Stored>,
    /// The site of each hardware channel; empty if the file does not say.
    pub sites: Vec<Site>,
    part: Option<Part>,
}

/// The hardware channel of each column that one record node stores.
#[derive(Debug, Clone)]
struct Stored {
    node: String,
    channels: Vec<usize>,
}

impl Band {
    /// The hardware channel of each column that this record node stores, or else the first.
    pub fn recorded(&self, node: Option<u64>) -> Vec<usize> {
        let own = self.stored.iter().find(|stored| node.is_some_and(|node| stored.node == node.to_string()));
        own.or(self.stored.first()).map_or_else(|| (0..self.columns).collect(), |stored| stored.channels.clone())
    }

    /// Sets the probe and sample shifts, from the hardware channel of each neural channel.
    pub fn place(&self, channels: &[usize], info: &mut SourceInfo) -> Result<()> {
        let sites: Option<(Vec<_>, Vec<_>)> = channels.iter().map(|&at| self.sites.get(at).copied()).collect();
        if let Some((positions, shanks)) = sites.filter(|_| !channels.is_empty()) {
            info.probe = Some(Probe::with_shanks(positions, shanks)?);
        }
        if self.sample_rate >= LOWEST_AP_RATE {
            info.sample_shifts = channels.iter().map(|&channel| self.part?.sample_shift(channel)).collect();
        }
        Ok(())
    }
}

/// The bands of every probe that is switched on.
pub(crate) fn read(path: &Path) -> Result<Vec<Band>> {
    let text = files::read_text(path)?;
    let document = Document::parse(&text).map_err(|cause| bad(path, format!("{cause}: is the file cut short?")))?;
    let root = document.root_element();
    let version = named(root, "VERSION").next().and_then(|node| node.text()).unwrap_or_default();
    let legacy = ["0.4", "0.5"].iter().any(|old| version.trim().starts_with(old));
    let mut bands = Vec::new();
    for processor in named(root, "PROCESSOR") {
        bands.extend(files::within(path, source(processor, legacy))?);
    }
    Ok(bands)
}

fn named<'a, 'i>(node: Node<'a, 'i>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.descendants().filter(move |node| node.has_tag_name(tag))
}

fn children<'a, 'i>(node: Node<'a, 'i>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.children().filter(move |node| node.has_tag_name(tag))
}

fn text<'a>(node: Node<'a, '_>, name: &str) -> &'a str {
    node.attribute(name).unwrap_or_default()
}

fn number<T: std::str::FromStr>(node: Node, name: &str, value: &str) -> Result<T> {
    let tag = node.tag_name().name();
    value.parse().map_err(|_| Error::invalid(format!("{name} of {tag} is {}, not a number", excerpt(value))))
}

/// The bands that one processor acquires. Its streams are in the order of its probes, each LF band after its AP band.
fn source(processor: Node, legacy: bool) -> Result<Vec<Band>> {
    let id = processor.attribute("nodeId").unwrap_or(text(processor, "NodeId"));
    let mut probes = Vec::new();
    for probe in named(processor, "NP_PROBE").filter(|&probe| text(probe, "isEnabled") != "0") {
        let part = Part::by_number(text(probe, "probe_part_number"));
        probes.extend(sites(probe, part, legacy)?.into_iter().map(|sites| Band {
            name: String::new(),
            serial: text(probe, "probe_serial_number").into(),
            processor: id.into(),
            sample_rate: 30_000.0,
            columns: sites.len(),
            stored: Vec::new(),
            sites,
            part,
        }));
    }
    let mut bands = Vec::new();
    if probes.is_empty() {
        return Ok(bands);
    }
    if children(processor, "STREAM").next().is_none() {
        for probe in probes {
            let one_band = probe.part.is_some_and(|part| matches!(part.base, Base::Two { .. }));
            for sample_rate in [30_000.0, 2_500.0].into_iter().take(if one_band { 1 } else { 2 }) {
                bands.push(Band { name: format!("{id}.{}", bands.len()), sample_rate, ..probe.clone() });
            }
        }
        return Ok(bands);
    }
    let mut seen = 0usize;
    for stream in children(processor, "STREAM").filter(|&stream| !text(stream, "name").ends_with("ADC")) {
        let sample_rate = number(stream, "sample_rate", text(stream, "sample_rate"))?;
        let columns: usize = number(stream, "channel_count", text(stream, "channel_count"))?;
        seen += usize::from(sample_rate >= LOWEST_AP_RATE);
        if let Some(probe) = seen.checked_sub(1).and_then(|index| probes.get(index)) {
            let name = text(stream, "name");
            let columns = columns.min(MAX_CHANNELS + 1);
            let stored = follow(processor, name, columns);
            bands.push(Band { name: name.into(), sample_rate, columns, stored, ..probe.clone() });
        }
    }
    if seen != probes.len() {
        // Older versions do not mark a probe that is switched off, so only its serial number can tie it to a stream.
        bands.iter_mut().for_each(|band| {
            let owner = probes.iter().find(|probe| probe.serial.len() > 1 && band.name.contains(&probe.serial));
            (band.sites, band.part) = owner.map(|probe| (probe.sites.clone(), probe.part)).unwrap_or_default();
        });
    }
    Ok(bands)
}

/// The sites of each stream of a probe: a quad-base probe may list its four together, as `CH<channel>_<shank>`.
fn sites(probe: Node, part: Option<Part>, legacy: bool) -> Result<Vec<Vec<Site>>> {
    let Some(channels) = children(probe, "CHANNELS").next() else { return Ok(vec![Vec::new()]) };
    let [xs, ys] = ["ELECTRODE_XPOS", "ELECTRODE_YPOS"].map(|tag| {
        let node = children(probe, tag).next()?;
        Some((node, node.attributes().map(|pair| (pair.name(), pair.value())).collect::<BTreeMap<_, _>>()))
    });
    let mut streams = BTreeMap::<u32, BTreeMap<u16, _>>::new();
    for pair in channels.attributes() {
        let key = pair.name();
        let digits = key.trim_start_matches("CH");
        let (channel, stream) = digits.split_once('_').unwrap_or((digits, "0"));
        let usual_shank = probe.attribute("shank").unwrap_or(stream);
        let (bank, shank) = pair.value().split_once(':').unwrap_or((pair.value(), usual_shank));
        let (channel, shank): (u16, u32) = (number(channels, key, channel)?, number(channels, key, shank)?);
        let position = match (&xs, &ys, part) {
            (Some(xs), Some(ys), _) => {
                let [x, y] = [xs, ys].map(|(node, all)| number::<f64>(*node, key, all.get(key).unwrap_or(&"")));
                // Before GUI 0.6 the distance between shanks was added to y too, as probeinterface also corrects.
                let excess = part.filter(|_| legacy).map_or(0.0, |part| part.shank_pitch * f64::from(shank));
                [x?, y? - excess]
            }
            (.., Some(part)) if part.base == Base::One => {
                part.position(0, u32::from(channel) + 384 * u32::from(number::<u8>(channels, key, bank)?))
            }
            _ => return Ok(vec![Vec::new()]),
        };
        streams.entry(number(channels, key, stream)?).or_default().insert(channel, (position, shank));
    }
    let complete = |sites: BTreeMap<u16, _>| match sites.keys().zip(0..).find(|&(&key, at)| u32::from(key) != at) {
        Some((_, missing)) => Err(Error::invalid(format!("CHANNELS lacks CH{missing}: was the file edited?"))),
        None => Ok(sites.into_values().collect()),
    };
    streams.into_values().map(complete).collect()
}

/// Follows a stream down the chain, through channel maps, to what each record node keeps of it.
fn follow(source: Node, stream: &str, columns: usize) -> Vec<Stored> {
    let mut order: Vec<_> = (0..columns).collect();
    let mut stored = Vec::new();
    for processor in source.next_siblings() {
        let mut streams = children(processor, "STREAM").enumerate();
        let Some((index, listed)) = streams.find(|&(_, node)| text(node, "name") == stream) else { continue };
        // A processor's own settings list its streams again, under CUSTOM_PARAMETERS or, in GUI 0.6.0, its editor.
        let settings = named(processor, "STREAM").filter(|node| node.parent() != Some(processor)).nth(index);
        let name = text(processor, "name");
        if name.contains("Record Node") {
            let kept = order.iter().zip(selection(listed, settings, order.len()));
            let channels = kept.filter_map(|(&channel, is_kept)| is_kept.then_some(channel)).collect();
            stored.push(Stored { node: text(processor, "nodeId").into(), channels });
        } else if let Some(map) = settings.filter(|_| name.contains("Channel Map")) {
            let kept = children(map, "CH").filter(|&channel| text(channel, "enabled") != "0");
            order =
                kept.filter_map(|channel| order.get(text(channel, "index").parse::<usize>().ok()?).copied()).collect();
        }
    }
    stored
}

/// Whether a record node keeps each of a stream's columns.
fn selection(stream: Node, settings: Option<Node>, columns: usize) -> Vec<bool> {
    // GUI 0.6 has a digit for each column, or a word for all.
    let state = settings.map_or("", |settings| text(settings, "recording_state"));
    if state.len() == columns && state.starts_with(['0', '1']) {
        return state.bytes().map(|digit| digit == b'1').collect();
    }
    // GUI 1.0 lists the columns that are left out, counting from 1.
    let masked = children(stream, "PARAMETERS").flat_map(|parameters| text(parameters, "channels").split(','));
    let masked: BTreeSet<usize> = masked.filter_map(|column| column.trim().parse().ok()).collect();
    (1..=columns).map(|column| !masked.contains(&column)).collect()
}
