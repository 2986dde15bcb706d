//! A SpikeGLX run or an Open Ephys session: every probe, with its files in order and its times on one clock.

mod edges;
mod folder;
mod group;
mod sync;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use self::folder::RunFolder;
use self::{
    group::{Group, Trigger},
    sync::Reference,
};
use crate::{
    Error, Options, ProbeFile, Recording, Result, Timeline,
    recording::open,
    stream::Stream,
    timeline::{
        TimedFile,
        acquisitions::{self, Placement},
    },
};

/// One probe of a run.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunProbe {
    /// As `imec0` or `ProbeA-AP`; it serves as a folder's name. It is empty for a recording that is of no run.
    pub name: String,
    /// Its files, joined in the order of their times; or why they cannot be.
    pub recording: Result<Recording>,
}

/// The probes that some paths hold.
///
/// ```no_run
/// use spikecube_io::{Options, Run};
///
/// for probe in Run::open(&["mouse7_g0", "mouse7_g1"], &Options::default())?.probes {
///     println!("{} begins at {} s", probe.name, probe.recording?.timeline().seconds(0));
/// }
/// # Ok::<(), spikecube_io::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Run {
    /// At least one, in order of name.
    pub probes: Vec<RunProbe>,
}

struct File {
    stream: Stream,
    trigger: Trigger,
    /// What `--stream` chooses by, and whether it has.
    name: String,
    is_chosen: bool,
    /// The time of its first frame, on its stream's own clock.
    own_s: f64,
}

/// The open files of one stream, of which there is at least one.
struct Track {
    name: String,
    node: String,
    is_probe: bool,
    files: Vec<File>,
    /// Why a file that was chosen is not among them.
    failure: Option<Error>,
}

impl Track {
    fn open(group: Group, options: &Options, probe: Option<&ProbeFile>, warnings: &mut Vec<String>) -> Self {
        let Group { name, node, is_probe, members } = group;
        let mut track = Self { name, node, is_probe, files: Vec::new(), failure: None };
        let is_one_file = members.len() == 1;
        for (trigger, member) in members {
            let opened = match member.is_chosen {
                true => open::stream(member.found, options, probe),
                false => open::stream(member.found, &Options::default(), None),
            };
            match opened {
                Ok(mut stream) => {
                    // A run may have more files than a process may hold open.
                    stream.file.iter_mut().filter(|_| !is_one_file).for_each(|file| file.release());
                    track.files.push(File {
                        stream,
                        trigger,
                        name: member.name,
                        is_chosen: member.is_chosen,
                        own_s: 0.0,
                    });
                }
                Err(error) if member.is_chosen => track.failure = track.failure.or(Some(error)),
                Err(error) if !is_probe => warnings.push(format!("{error}; its digital inputs are not written")),
                Err(_) => {}
            }
        }
        track
    }

    fn is_chosen(&self) -> bool {
        self.failure.is_some() || self.files.iter().any(|file| file.is_chosen)
    }

    fn has_inputs(&self) -> bool {
        let mut timings = self.files.iter().map(|file| &file.stream.timing);
        timings.any(|timing| !timing.digital_words.is_empty() || !timing.ttl_folders.is_empty())
    }

    fn join(self, options: &Options, timeline: Option<Timeline>, warnings: Vec<String>) -> RunProbe {
        let chosen = self.files.into_iter().filter(|file| file.is_chosen);
        let (names, streams): (Vec<_>, Vec<_>) = chosen.map(|file| (file.name, file.stream)).unzip();
        let recording = match self.failure {
            Some(failure) => Err(failure),
            None => Recording::join(&names, streams, options, timeline, warnings),
        };
        RunProbe { name: self.name, recording }
    }
}

/// Puts each stream's files in the order of their times, and places each trigger by the first stream that has it.
fn order(tracks: &mut [Track], warnings: &mut Vec<String>) -> BTreeMap<Trigger, Placement> {
    let mut firsts = BTreeMap::<Trigger, &Stream>::new();
    for file in tracks.iter().flat_map(|track| &track.files) {
        firsts.entry(file.trigger).or_insert(&file.stream);
    }
    // Times decide only where every file has one, and the numbers in the names do otherwise.
    let all_dated = firsts.values().all(|stream| stream.timing.wall_s.is_some());
    let all_counted = firsts.values().all(|stream| stream.start_s().is_some());
    let mut gate_times = BTreeMap::new();
    for (trigger, stream) in &firsts {
        gate_times
            .entry(trigger.gate)
            .or_insert(stream.timing.wall_s.filter(|_| all_dated).map(|wall_s| wall_s as i64));
    }
    let mut triggers: Vec<Trigger> = firsts.keys().copied().collect();
    triggers.sort_by_key(|trigger| {
        // Floats that are not negative are in the order of their bits.
        let start = firsts[trigger].start_s().filter(|_| all_counted).map(f64::to_bits);
        (gate_times[&trigger.gate], trigger.gate, start)
    });
    let streams: Vec<&Stream> = triggers.iter().map(|trigger| firsts[trigger]).collect();
    let placements = acquisitions::place(&streams, warnings);
    let ranks: BTreeMap<Trigger, usize> = triggers.iter().copied().zip(0..).collect();
    let placements: BTreeMap<Trigger, Placement> = triggers.into_iter().zip(placements).collect();
    for track in tracks {
        track.files.sort_by_key(|file| ranks[&file.trigger]);
        for file in &mut track.files {
            file.own_s = file.stream.start_s().unwrap_or(placements[&file.trigger].own_s);
        }
    }
    placements
}

/// A stream's timeline, and what to say of it.
struct Timed {
    timeline: Option<Timeline>,
    warnings: Vec<String>,
}

/// The timeline of the chosen files of each track, on the clock of the first probe that has a file.
fn timelines(tracks: &[Track], placements: &BTreeMap<Trigger, Placement>, warnings: &mut Vec<String>) -> Vec<Timed> {
    let mut timed: Vec<_> = tracks.iter().map(|_| Timed { timeline: None, warnings: Vec::new() }).collect();
    let Some(first) = tracks.iter().find(|track| track.is_probe && !track.files.is_empty()) else { return timed };
    if first.name != tracks[0].name {
        warnings.push(format!("{} cannot be read, so seconds are on the clock of {}", tracks[0].name, first.name));
    }
    let reference = Reference::new(first, placements);
    let mut lines = Vec::new();
    for (track, timed) in tracks.iter().zip(&mut timed) {
        if track.files.is_empty() || !(track.is_chosen() || track.has_inputs()) {
            continue;
        }
        let synchronised = reference.synchronise(track);
        let maps: Vec<_> = synchronised.of_file.iter().map(|&at| &synchronised.maps[at]).collect();
        let own = edges::digital_lines(track, &maps, warnings).unwrap_or_else(|error| {
            warnings.push(format!("{error}; the digital inputs of {} are not written", track.name));
            Vec::new()
        });
        // Every result holds the edges, so every result says how far to trust them.
        if own.is_empty() { &mut timed.warnings } else { &mut *warnings }.extend(synchronised.warnings);
        lines.extend(own);
        let chosen = track.files.iter().zip(synchronised.of_file).filter(|(file, _)| file.is_chosen);
        let files: Vec<_> =
            chosen.map(|(file, map)| TimedFile { stream: &file.stream, own_s: file.own_s, map }).collect();
        timed.timeline = (!files.is_empty()).then(|| Timeline::of_files(&files, synchronised.maps));
    }
    // Events count from the first probe's first sample in the chosen files, whichever probe is chosen.
    let chosen = || tracks.iter().flat_map(|track| &track.files).filter(|file| file.is_chosen);
    let is_one_file = first.is_chosen() && chosen().count() == 1;
    let opening = chosen().next().and_then(|own| first.files.iter().find(|file| file.trigger == own.trigger));
    let of_chosen = || timed.iter().find_map(|timed| timed.timeline.as_ref()).map(|timeline| timeline.seconds(0));
    let start_s = opening.map(|file| placements[&file.trigger].map().common_s(file.own_s)).or_else(of_chosen);
    for timeline in timed.iter_mut().filter_map(|timed| timed.timeline.as_mut()) {
        timeline.clock = Some(first.name.clone());
        timeline.lines.clone_from(&lines);
        timeline.events_start_s = start_s.filter(|_| !is_one_file);
    }
    timed
}

impl Run {
    /// Opens every probe of the run in the folders `paths`, or those files of it that [`Options::stream`] chooses, and
    /// reads the sync edges and digital inputs. Each [`Recording::timeline`] is on the clock of the run's first probe.
    ///
    /// Any other paths are opened by [`Recording::open`], as one probe, and fail as they do there. So does a run's only
    /// probe; of several, each fails alone. Missing or broken sync is a warning of the recordings that it bears on.
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        Self::open_with(paths, options, true)
    }

    /// As [`Run::open`], but it reads metadata alone: each probe is on its own clock, with no digital inputs.
    pub fn open_unsynchronised(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        Self::open_with(paths, options, false)
    }

    fn open_with(paths: &[impl AsRef<Path>], options: &Options, synchronise: bool) -> Result<Self> {
        let paths: Vec<PathBuf> = paths.iter().map(|path| path.as_ref().into()).collect();
        let mut warnings = Vec::new();
        let Some(mut groups) = group::streams(&paths, options.stream.as_deref(), &mut warnings)? else {
            let recording = Ok(Recording::open(&paths, options)?);
            return Ok(Self { probes: vec![RunProbe { name: String::new(), recording }] });
        };
        groups.sort_by_key(|group| !group.is_probe);
        let probe = options.probe.as_ref().map(ProbeFile::read).transpose()?;
        let opened = groups.into_iter().map(|group| Track::open(group, options, probe.as_ref(), &mut warnings));
        let mut tracks: Vec<Track> = opened.collect();
        warnings.extend(probe.into_iter().flat_map(|probe| probe.warnings));
        let chosen = tracks.iter().filter(|track| track.is_chosen()).count();
        if chosen > 1 && !options.bad_channels.is_empty() {
            let fix = "choose that probe with --stream, and give --out its own folder";
            return Err(Error::invalid(format!("--bad-channels is for one probe, and the run has {chosen}: {fix}")));
        }
        let mut of_placing = Vec::new();
        let placements = order(&mut tracks, &mut of_placing);
        let mut timed = Vec::new();
        if synchronise {
            warnings.append(&mut of_placing);
            timed = timelines(&tracks, &placements, &mut warnings);
        }
        timed.resize_with(tracks.len(), || Timed { timeline: None, warnings: Vec::new() });
        let join = |(track, timed): (Track, Timed)| {
            track.join(options, timed.timeline, [timed.warnings, warnings.clone()].concat())
        };
        let mut probes: Vec<_> =
            tracks.into_iter().zip(timed).filter(|(track, _)| track.is_chosen()).map(join).collect();
        if probes.len() == 1 {
            let RunProbe { name, recording } = probes.remove(0);
            probes.push(RunProbe { name, recording: Ok(recording?) });
        }
        Ok(Self { probes })
    }

    /// The recording of the only probe. Fails, with their names, if there are several.
    pub fn into_only(mut self) -> Result<Recording> {
        if self.probes.len() == 1 {
            return self.probes.remove(0).recording;
        }
        let names: Vec<_> = self.probes.iter().map(|probe| probe.name.as_str()).collect();
        Err(Error::invalid(format!("the run has several probes; give --stream one of: {}", names.join(", "))))
    }
}
