//! The folder that `spikecube clean` writes: `int16` frames, described for spikecube and for SpikeInterface.

use std::{
    fs::{self, File, TryLockError},
    io::{BufReader, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spikecube_model::{Probe, SampleType, SourceInfo};

use crate::{
    Result, Timeline,
    files::{self, bad, failed, within},
    stream::{Length, Stream},
    timeline::{EDGES_TABLE, FILES_TABLE},
};

/// The file whose presence says that the folder is whole.
pub(crate) const DESCRIPTION: &str = "cleaned.json";
const TRACES: &str = "traces.bin";
const PARTIAL: &str = "traces.partial";
const FORMAT_VERSION: u32 = 1;
/// What SpikeInterface's `load` reads of a binary folder.
const FOLDER_JSON: &str = "si_folder.json";
const BINARY_JSON: &str = "binary.json";
const PROBE_JSON: &str = "probegroup.json";
/// SpikeInterface warns of a description from another version than its own. This is the one whose layout is written.
const SPIKEINTERFACE_VERSION: &str = "0.106.0";
const NAMES: [&str; 8] = [DESCRIPTION, FOLDER_JSON, BINARY_JSON, PROBE_JSON, FILES_TABLE, EDGES_TABLE, TRACES, PARTIAL];

/// What the frames of a cleaned recording are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    format_version: u32,
    /// Frames per second.
    pub sample_rate: f64,
    /// The number of frames.
    pub samples: u64,
    /// The band that is left, in Hz; one that starts at 0 is the LFP.
    pub band_hz: [f64; 2],
    /// For each channel, the column of the original that it was made from.
    pub original_columns: Vec<usize>,
    /// Microvolts per stored unit, if the original had a gain.
    pub uv_per_bit: Option<f64>,
    /// Where the channels are, if that is known.
    pub probe: Option<Probe>,
    /// When each frame was taken.
    pub timeline: Timeline,
}

impl Description {
    /// One with no frames, gain or probe yet.
    pub fn new(sample_rate: f64, band_hz: [f64; 2], original_columns: Vec<usize>, timeline: Timeline) -> Self {
        let format_version = FORMAT_VERSION;
        Self {
            format_version,
            sample_rate,
            samples: 0,
            band_hz,
            original_columns,
            uv_per_bit: None,
            probe: None,
            timeline,
        }
    }

    fn for_spikeinterface(&self) -> Vec<(&'static str, Value)> {
        let channels = self.original_columns.len();
        let extractor = |class: &str, kwargs: Value, properties: Value| {
            json!({
                "class": format!("spikeinterface.core.{class}"), "module": "spikeinterface", "kwargs": kwargs,
                "version": SPIKEINTERFACE_VERSION, "annotations": {}, "properties": properties, "relative_paths": true,
            })
        };
        let binary = json!({
            "file_paths": [TRACES], "sampling_frequency": self.sample_rate, "t_starts": [self.timeline.seconds(0)],
            "num_channels": channels, "dtype": "<i2", "time_axis": 0, "file_offset": 0, "is_filtered": true,
            "channel_ids": self.original_columns.iter().map(usize::to_string).collect::<Vec<_>>(),
            "gain_to_uV": self.uv_per_bit, "offset_to_uV": self.uv_per_bit.map(|_| 0.0),
        });
        let groups = self.probe.as_ref().map_or(json!({}), |probe| json!({ "group": probe.shanks() }));
        let mut files = vec![
            (BINARY_JSON, extractor("binaryrecordingextractor.BinaryRecordingExtractor", binary, json!({}))),
            (FOLDER_JSON, extractor("binaryfolder.BinaryFolderRecording", json!({ "folder_path": "." }), groups)),
        ];
        files.extend(self.probe.as_ref().map(|probe| (PROBE_JSON, probeinterface(probe))));
        files
    }
}

/// A probe in probeinterface's format, which needs a shape for each contact and refuses two at one place.
fn probeinterface(probe: &Probe) -> Value {
    const RADIUS_UM: f64 = 5.0;
    let channels = probe.channels();
    let mut info = SourceInfo::new(1.0, 0, channels, SampleType::I16).expect("a probe has channels");
    info.probe = Some(probe.clone());
    json!({
        "specification": "probeinterface", "version": "0.5.0",
        "probes": [{
            "ndim": 2, "si_units": "um", "annotations": {}, "contact_annotations": {},
            "contact_positions": crate::phy::distinct_positions(&info),
            "contact_plane_axes": vec![[[1.0, 0.0], [0.0, 1.0]]; channels],
            "contact_shapes": vec!["circle"; channels],
            "contact_shape_params": vec![json!({ "radius": RADIUS_UM }); channels],
            "device_channel_indices": Vec::from_iter(0..channels),
            "shank_ids": probe.shanks().iter().map(u32::to_string).collect::<Vec<_>>(),
        }],
    })
}

/// Writes a cleaned recording. Until it is finished, an earlier one in the folder stays as it is.
#[derive(Debug)]
pub struct Writer {
    folder: PathBuf,
    partial: File,
}

impl Writer {
    /// Makes the folder if need be, and locks it.
    ///
    /// Fails, as bad input, if it holds anything but a cleaned recording, if it holds one and `overwrite` is false or it
    /// is among the `originals`, and if another run is writing it.
    pub fn create(folder: &Path, overwrite: bool, originals: &[PathBuf]) -> Result<Self> {
        if folder.as_os_str().is_empty() || folder.symlink_metadata().is_ok() && !folder.is_dir() {
            return Err(bad(folder, "this is no folder: give --out a new or empty folder"));
        }
        fs::create_dir_all(folder).map_err(|cause| failed("create", folder, cause))?;
        let is_finished = folder.join(DESCRIPTION).exists();
        let is_ours = |name: &str| NAMES.contains(&name) && (is_finished || folder.join(PARTIAL).exists());
        let names: Vec<String> = files::list(folder)?.iter().map(|path| files::name(path)).collect();
        if let Some(name) = names.iter().find(|name| !is_ours(name) && !name.starts_with('.')) {
            return Err(bad(
                folder,
                format!("it holds {name}, which clean did not write: give --out a new or empty folder"),
            ));
        }
        if originals.iter().any(|file| files::real(file) == files::real(&folder.join(TRACES))) {
            return Err(bad(folder, "this is the recording that is read: give another --out"));
        }
        if is_finished && !overwrite {
            return Err(bad(
                folder,
                "it holds a cleaned recording: pass --overwrite to replace it, or give another --out",
            ));
        }
        let path = folder.join(PARTIAL);
        let partial = File::options().create(true).truncate(false).write(true).open(&path);
        let partial = partial.map_err(|cause| failed("write", &path, cause))?;
        if let Err(TryLockError::WouldBlock) = partial.try_lock() {
            return Err(bad(folder, "another run is writing this folder: wait for it, or give --out another folder"));
        }
        partial.set_len(0).map_err(|cause| failed("write", &path, cause))?;
        Ok(Self { folder: folder.into(), partial })
    }

    /// Appends whole frames. Fails on a full disk.
    pub fn push(&mut self, frames: &[i16]) -> Result<()> {
        let written = self.partial.write_all(bytemuck::cast_slice(frames));
        written.map_err(|cause| failed("write", &self.folder.join(PARTIAL), cause))
    }

    /// Puts the frames in place with their descriptions. Fails if a file cannot be written.
    pub fn finish(self, description: &Description) -> Result<()> {
        let folder = &self.folder;
        description.timeline.check(description.samples)?;
        for path in NAMES.iter().filter(|&&name| name != PARTIAL).map(|name| folder.join(name)) {
            if path.exists() {
                fs::remove_file(&path).map_err(|cause| failed("remove", &path, cause))?;
            }
        }
        let save = |name: &str, text: String| {
            let path = folder.join(name);
            fs::write(&path, text).map_err(|cause| failed("write", &path, cause))
        };
        description.timeline.write_tables(folder)?;
        for (name, value) in description.for_spikeinterface() {
            save(name, format!("{value:#}\n"))?;
        }
        save(DESCRIPTION, format!("{}\n", json!(description)))?;
        let traces = folder.join(TRACES);
        fs::rename(folder.join(PARTIAL), &traces).map_err(|cause| failed("write", &traces, cause))
    }
}

impl Drop for Writer {
    /// Unfinished frames are of no use, and may fill the disk.
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(PARTIAL));
    }
}

/// The description that `path` is, or that lies beside the traces that it is.
pub(crate) fn description_of(path: &Path) -> Option<PathBuf> {
    let is_part = [DESCRIPTION, TRACES].contains(&files::name(path).as_str());
    Some(path.with_file_name(DESCRIPTION)).filter(|description| is_part && description.exists())
}

/// The stream that the description at `path` is of.
pub(crate) fn read(path: &Path) -> Result<Stream> {
    // With every digital edge in it, it can pass the limit for other programs' metadata.
    let text = BufReader::new(files::open(path)?.0);
    let json: Value = serde_json::from_reader(text).map_err(|cause| bad(path, format!("{cause}: clean again")))?;
    if json["format_version"].as_u64().is_some_and(|version| version > FORMAT_VERSION.into()) {
        return Err(bad(path, "a later spikecube wrote it: update spikecube"));
    }
    let description = Description::deserialize(json).map_err(|cause| bad(path, format!("{cause}: clean again")))?;
    within(path, description.timeline.check(description.samples))?;
    let channels = description.original_columns.len();
    let mut info = within(path, SourceInfo::new(description.sample_rate, 0, channels, SampleType::I16))?;
    info.uv_per_bit = description.uv_per_bit.map(|gain| vec![gain; channels]);
    info.probe = description.probe;
    let mut stream = Stream::new("cleaned", info, &path.with_file_name(TRACES));
    stream.length = Length::Bytes(description.samples.saturating_mul(stream.info.frame_bytes() as u64));
    stream.metadata.push(path.into());
    stream.timeline = Some(description.timeline);
    if description.band_hz[0] == 0.0 {
        stream.refusal =
            Some("this is the LFP, which holds no spikes: sort the recording that it was made from".into());
    }
    Ok(stream)
}
