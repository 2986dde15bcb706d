//! SpikeGLX recordings, after the metadata guide that comes with SpikeGLX.

mod catgt;
mod imro;
mod meta;
pub(crate) mod timing;

use std::path::Path;

use spikecube_model::{Probe, SampleType, SourceInfo};

use self::{
    catgt::Alignment,
    imro::Site,
    meta::{Meta, Table, damaged, whole},
};
use crate::{
    Result,
    files::{self, excerpt},
    neuropixels::{self, Base, Part},
    stream::{Length, Stream},
};

/// Whether a file's name says that it holds no spikes.
pub(crate) fn is_auxiliary(path: &Path) -> bool {
    files::name(path).to_lowercase().split('.').skip(1).any(|part| matches!(part, "lf" | "nidq" | "obx"))
}

/// The stream that the `.meta` file at `path` describes, with its samples in `data`.
pub(crate) fn read(path: &Path, data: &Path) -> Result<Stream> {
    let text = files::read_text(path)?;
    let mut stream = files::within(path, Meta::parse(&text).and_then(|meta| describe(&meta, data)))?;
    stream.metadata.push(path.into());
    Ok(stream)
}

fn describe(meta: &Meta, data: &Path) -> Result<Stream> {
    let device = meta.get("typeThis").unwrap_or(if meta.get("snsMnMaXaDw").is_some() { "nidq" } else { "imec" });
    let prefix = match device {
        "imec" => "im",
        "nidq" => "ni",
        "obx" => "ob",
        _ => return Err(damaged("typeThis", format!("is {}, not imec, nidq or obx", excerpt(device)))),
    };
    let [stored] = meta.counts("nSavedChans")?;
    let info = SourceInfo::new(meta.positive(&format!("{prefix}SampRate"))?, 0, stored, SampleType::I16)?;
    let mut stream = Stream::new("SpikeGLX", info, data);
    stream.serial = meta.get("imDatPrb_sn").or(meta.get("imProbeSN")).map(String::from);
    stream.begun = catgt::recorded_at(meta).map(String::from);
    // SpikeGLX adds the size when it closes the file.
    stream.length = match meta.get("fileSizeBytes").map(|text| whole(text.parse().ok()?, u64::MAX)) {
        None | Some(Some(0)) => Length::Growing,
        Some(Some(bytes)) => Length::Bytes(bytes),
        Some(None) => return Err(damaged("fileSizeBytes", "is not a number of bytes")),
    };
    if device == "imec" {
        imec(meta, &mut stream)?;
    } else {
        analog(meta, prefix, &mut stream)?;
    }
    stream.timing = timing::read(meta, device, &stream);
    Ok(stream)
}

/// How many columns of each kind are stored.
fn saved<const N: usize>(meta: &Meta, key: &str, stored: usize) -> Result<[usize; N]> {
    let counts = meta.counts::<N>(key)?;
    if counts.iter().sum::<usize>() != stored {
        return Err(damaged(key, format!("is {counts:?}, which does not add up to nSavedChans, {stored}")));
    }
    Ok(counts)
}

/// The analog inputs of an NI card or a OneBox.
fn analog(meta: &Meta, prefix: &str, stream: &mut Stream) -> Result<()> {
    let stored = stream.info.stored_channels;
    let kinds = if prefix == "ni" {
        let [neural, multiplexed, plain, _] = saved(meta, "snsMnMaXaDw", stored)?;
        vec![
            (neural, meta.optional_positive("niMNGain")?),
            (multiplexed, meta.optional_positive("niMAGain")?),
            (plain, None),
        ]
    } else {
        vec![(saved::<3>(meta, "snsXaDwSy", stored)?[0], None)]
    };
    let max_int = meta.optional_positive(&format!("{prefix}MaxInt"))?.unwrap_or(32_768.0);
    let step = 1e6 * meta.positive(&format!("{prefix}AiRangeMax"))? / max_int;
    let gains: Vec<_> = kinds.iter().flat_map(|&(count, gain)| vec![step / gain.unwrap_or(1.0); count]).collect();
    stream.info.channels.truncate(gains.len());
    stream.info.uv_per_bit = Some(gains);
    let device = if prefix == "ni" { "an NI" } else { "a OneBox" };
    stream.refusal = Some(format!("this is {device} stream of auxiliary inputs: sort the run's AP file, *.ap.bin"));
    Ok(())
}

fn imec(meta: &Meta, stream: &mut Stream) -> Result<()> {
    let stored = stream.info.stored_channels;
    let [ap, lf, _] = saved(meta, "snsApLfSy", stored)?;
    let is_lf = ap == 0 && lf > 0;
    let count = if is_lf { lf } else { ap };
    stream.info.channels.truncate(count);
    if is_lf {
        let ap_file = files::name(&stream.data).replace(".lf.", ".ap.");
        let ap_file = if ap_file.contains(".ap.") { &ap_file } else { "*.ap.bin" };
        stream.refusal = Some(format!("this is the LF band, which holds no spikes: sort the AP file, {ap_file}"));
    } else if count == 0 {
        stream.refusal = Some("only the sync channel was saved: sort an AP file that holds neural channels".into());
        return Ok(());
    } else if meta.get("imIsSvyRun").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        stream.refusal = Some("this is a survey run, whose electrodes change as it goes: sort an ordinary run".into());
    }

    let table = meta.table("imroTbl")?.ok_or_else(|| damaged("imroTbl", "is missing"))?;
    let all_sites = imro::sites(&table)?;
    let channels = original_channels(meta, stored, count, is_lf, all_sites.len())?;
    let sites: Vec<_> = channels.iter().map(|&channel| all_sites[channel]).collect();

    // A type covers parts of several layouts, so the part number comes first. Phases 3A and 3B1 have neither.
    let number = meta.get("imDatPrb_pn");
    let exact = number.and_then(Part::by_number);
    let probe_type = meta.get("imDatPrb_type").or(table.header.first().copied().filter(|_| table.header.len() != 3));
    let part = exact.or_else(|| Part::by_type(probe_type.unwrap_or("0")));

    stream.info.uv_per_bit = gains(meta, &sites, part, is_lf)?;
    stream.info.probe = match (geometry_map(meta, &channels, all_sites.len())?, part) {
        (Some(probe), _) => Some(probe),
        (None, Some(part)) => {
            if let (Some(number), None) = (number, exact) {
                stream
                    .warnings
                    .push(format!("probe part {number} is unknown: the usual layout of its type is assumed"));
            }
            let positions = sites.iter().map(|site| part.position(site.shank, site.electrode)).collect();
            Some(Probe::with_shanks(positions, sites.iter().map(|site| site.shank).collect())?)
        }
        (None, None) => {
            stream.warnings.push("the probe is of an unknown type, and there is no snsGeomMap: give --probe".into());
            None
        }
    };
    stream.info.sample_shifts = match meta.table("muxTbl")? {
        // The LF band is sampled on turns of its own.
        _ if is_lf => None,
        Some(table) => Some(multiplexed(&table, &channels)?),
        None => channels.iter().map(|&channel| part?.sample_shift(channel)).collect(),
    };
    stream.unused = unused_columns(meta, &channels, all_sites.len())?;
    if !is_lf {
        note_alignment(meta, stream);
    }
    Ok(())
}

/// Sets whether the sample shifts are already corrected, and warns of what is not known.
fn note_alignment(meta: &Meta, stream: &mut Stream) {
    let alignment = catgt::alignment(meta);
    stream.aligned = alignment != Alignment::Unaligned;
    if let Alignment::Assumed(doubt) = alignment {
        stream.warnings.push(format!(
            "CatGT is taken to have aligned the channels in time, but {doubt}: if it did not, add the line \
             catGTCmdline0=<CatGT -no_tshift> at the end of the .meta"
        ));
    }
    if !stream.aligned && stream.info.sample_shifts.is_none() {
        stream.warnings.push(neuropixels::UNKNOWN_SHIFTS.into());
    }
}

/// The number at acquisition of each of the first `count` stored channels, by which the probe's tables go.
fn original_channels(meta: &Meta, stored: usize, count: usize, is_lf: bool, acquired: usize) -> Result<Vec<usize>> {
    // IBL's tools renumber the channels when they split a file by shank, and keep the true list under this key.
    let key = if meta.get("snsSaveChanSubset_orig").is_some() { "snsSaveChanSubset_orig" } else { "snsSaveChanSubset" };
    let mut channels = if matches!(meta.text(key)?, "all" | "*") { (0..stored).collect() } else { meta.ranges(key)? };
    // Programs that drop the sync column do not always take it off this list.
    let spare = channels.get(count).is_some_and(|&next| next < acquired) && channels.len() != stored;
    if channels.len() < count || spare {
        return Err(damaged(key, format!("lists {} channels, but nSavedChans is {stored}", channels.len())));
    }
    channels.truncate(count);
    if is_lf {
        // LF channels are numbered after the AP ones.
        channels.iter_mut().for_each(|channel| *channel %= acquired);
    }
    match channels.iter().find(|&&channel| channel >= acquired) {
        Some(channel) => Err(damaged(key, format!("lists channel {channel}, but imroTbl has only {acquired}"))),
        None => Ok(channels),
    }
}

fn gains(meta: &Meta, sites: &[Site], part: Option<Part>, is_lf: bool) -> Result<Option<Vec<f64>>> {
    let (fixed, usual_max_int) = match part.map(|part| part.base) {
        Some(Base::Two { gain, max_int }) => (Some(gain), Some(max_int)),
        Some(_) => (None, Some(512.0)),
        None => (None, None),
    };
    let fixed = meta.optional_positive("imChan0apGain")?.or(fixed);
    let max_int = meta.optional_positive("imMaxInt")?.or(usual_max_int);
    let range = 1e6 * meta.positive("imAiRangeMax")?;
    let gain = |site: &Site| site.gains.map(|gains| gains[usize::from(is_lf)]).or(fixed).filter(|&gain| gain > 0.0);
    Ok(sites.iter().map(|site| Some(range / max_int? / gain(site)?)).collect())
}

/// A map of the channels, with an entry for each of the saved `channels`.
fn channel_map<'a>(meta: &Meta<'a>, key: &str, channels: &[usize], acquired: usize) -> Result<Option<Table<'a>>> {
    let Some(Table { header, entries }) = meta.table(key)?.filter(|table| !table.entries.is_empty()) else {
        return Ok(None);
    };
    let entries = match entries.len() {
        count if count == channels.len() => entries,
        // SpikeGLX lists the saved channels alone, but other programs cut channels and leave the map as it was.
        count if count == acquired => channels.iter().map(|&channel| entries[channel].clone()).collect(),
        count => return Err(damaged(key, format!("has {count} entries for {} saved channels", channels.len()))),
    };
    Ok(Some(Table { header, entries }))
}

/// The columns whose `used` flag is 0: SpikeGLX clears it for reference sites, and CatGT for `-chnexcl` and `-maxZ`.
fn unused_columns(meta: &Meta, channels: &[usize], acquired: usize) -> Result<Vec<usize>> {
    let map = match channel_map(meta, "snsGeomMap", channels, acquired)? {
        // Nothing else is read from the older map, so one that does not fit is no reason to refuse the file.
        None => channel_map(meta, "snsShankMap", channels, acquired).unwrap_or(None),
        found => found,
    };
    let entries = map.map(|map| map.entries).unwrap_or_default();
    Ok((0..entries.len()).filter(|&column| entries[column].get(3) == Some(&0.0)).collect())
}

/// `~snsGeomMap`, whose x counts from the edge of each shank.
fn geometry_map(meta: &Meta, channels: &[usize], acquired: usize) -> Result<Option<Probe>> {
    const KEY: &str = "snsGeomMap";
    let Some(Table { header, entries }) = channel_map(meta, KEY, channels, acquired)? else { return Ok(None) };
    let pitch: Option<f64> = header.get(2).and_then(|pitch| pitch.parse().ok());
    let site = |entry: &Vec<f64>| {
        let [shank, x, y, _] = entry[..] else { return None };
        Some(([x + shank * pitch?, y], whole(shank, u32::MAX.into())? as u32))
    };
    let sites: Option<(Vec<_>, Vec<_>)> = entries.iter().map(site).collect();
    let (positions, shanks) =
        sites.ok_or_else(|| damaged(KEY, "is not (part,shanks,pitch,width)(shank:x:z:used)..."))?;
    Probe::with_shanks(positions, shanks).map(Some)
}

/// `~muxTbl` has an entry for each turn of the converters, with the channels that are sampled then.
fn multiplexed(table: &Table, channels: &[usize]) -> Result<Vec<f64>> {
    let turns = table.entries.len();
    if table.header.get(1).and_then(|turns| turns.parse().ok()) != Some(turns) {
        return Err(damaged("muxTbl", format!("has {turns} entries, but its header is ({})", table.header.join(","))));
    }
    let mut shifts = vec![None; channels.iter().max().map_or(0, |last| last + 1)];
    for (turn, entry) in table.entries.iter().enumerate() {
        for &channel in entry {
            if let Some(shift) = shifts.get_mut(channel as usize) {
                *shift = Some(neuropixels::sample_shift(turn, turns));
            }
        }
    }
    channels.iter().map(|&at| shifts[at].ok_or_else(|| damaged("muxTbl", format!("lacks channel {at}")))).collect()
}
