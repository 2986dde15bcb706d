//! The public stages, the saved model and every setting, on the host.

mod live;

use std::{
    cell::Cell,
    env, fs,
    path::Path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use spikecube_analysis::metrics::compare;
use spikecube_base::add_scaled;
use spikecube_core::Device;
use spikecube_io::sort_model;
use spikecube_model::{
    Matching, MemorySource, Probe, ProbeMotion, Sorting, Source, SourceInfo, Templates, UnitTemplate,
};
use spikecube_simulate::{Fault, GivenUnit, Options as Scene, Simulation, probes};
use spikecube_sorter::{
    CalibrateOptions, Detector, Label, Matched, Matcher, Observer, Options, Output, Polarity, Reference, Settings,
    SortModel, Sorted, Splitter, Warning, apply, calibrate, fit,
    preprocess::Preprocessor,
    sort, sort_to_folder,
    stream::{Stream, StreamOptions},
};

const RATE: f64 = 16_000.0;
/// Set for a second process, to the folder whose model it is to apply.
const MODEL_FOLDER: &str = "SPIKECUBE_TEST_MODEL_FOLDER";

/// One large unit in front of each of `channels`.
fn scene(probe: Probe, seconds: f64, channels: &[usize]) -> Scene {
    let mut scene = Scene::new(probe, seconds);
    scene.sample_rate = RATE;
    scene.population.count = 0;
    scene.population.rate_hz = 18.0..=22.0;
    for &channel in channels {
        let mut unit = GivenUnit::new(15.0);
        unit.channel = Some(channel);
        scene.population.given.push(unit);
    }
    scene
}

/// Four channels, with a unit at each end.
fn still() -> Scene {
    scene(probes::linear(4, 40.0).unwrap(), 4.0, &[0, 3])
}

/// A shank that is just long enough to be registered, for just long enough.
fn drifting() -> Scene {
    let mut scene = scene(probes::linear(14, 20.0).unwrap(), 14.0, &[2, 5, 8, 11]);
    scene.population.drift_um = 10.0;
    scene.population.drift_period_s = 14.0;
    scene
}

fn options(change: impl FnOnce(&mut Settings)) -> Options {
    let mut options = Options::default();
    change(&mut options.settings);
    options
}

/// A simulation that is rendered once, however many passes read it.
struct Recording {
    source: MemorySource,
    truth: Sorting,
}

impl Recording {
    fn new(scene: &Scene) -> Self {
        let simulation = Simulation::new(scene).unwrap();
        let info = simulation.info();
        let mut values = vec![0i16; info.samples as usize * info.stored_channels];
        simulation.read(0, bytemuck::cast_slice_mut(&mut values)).unwrap();
        let mut source = MemorySource::new(info.sample_rate, info.stored_channels, &values).unwrap();
        *source.info_mut() = info.clone();
        Self { source, truth: simulation.truth().sorting(0..info.samples) }
    }

    fn sort(&self, change: impl FnOnce(&mut Settings)) -> Sorted {
        sort(&self.source, &Device::host(), &options(change), &()).unwrap()
    }

    /// A sort that must give one unit for each neuron, and no other.
    #[track_caller]
    fn sort_rightly(&self, change: impl FnOnce(&mut Settings)) -> Sorted {
        let options = options(change);
        let sorted = sort(&self.source, &Device::host(), &options, &()).unwrap();
        let score = compare(&self.truth, &sorted.sorting).unwrap();
        let accuracies: Vec<f64> = score.true_units.iter().map(|unit| unit.accuracy).collect();
        let units = sorted.units.len();
        let is_right = units == accuracies.len() && accuracies.iter().all(|&accuracy| accuracy > 0.9);
        assert!(is_right, "{units} units, with accuracies of {accuracies:?}, from {:?}", options.settings);
        sorted
    }

    fn fit(&self) -> SortModel {
        fit(&self.source, &Device::host(), &Options::default(), &()).unwrap().value
    }
}

/// The unit that each neuron is well detected as.
#[track_caller]
fn ids(truth: &Sorting, found: &Sorting) -> Vec<u32> {
    let score = compare(truth, found).unwrap();
    let accuracies: Vec<f64> = score.true_units.iter().map(|unit| unit.accuracy).collect();
    assert!(accuracies.iter().all(|&accuracy| accuracy > 0.8), "the accuracies are {accuracies:?}");
    score.true_units.iter().map(|unit| unit.paired.unwrap()).collect()
}

fn as_text(sorting: &Sorting) -> String {
    format!("{:?}\n{:?}", sorting.times(), sorting.units())
}

#[test]
fn a_saved_model_gives_the_sorts_own_spikes_in_a_new_process() {
    let recording = Recording::new(&drifting());
    let device = Device::host();
    if let Some(folder) = env::var_os(MODEL_FOLDER) {
        let model = sort_model::read(&folder).unwrap();
        let applied = apply(&model, &recording.source, &device, &Options::default(), &()).unwrap();
        fs::write(Path::new(&folder).join("applied.txt"), as_text(&applied.sorting)).unwrap();
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("sorted");
    let sorted = sort_to_folder(&recording.source, &Output::new(&folder), &device, &Options::default(), &()).unwrap();
    assert!(sorted.model.templates.bins.count > 1, "the drift was not followed");
    assert_eq!(ids(&recording.truth, &sorted.sorting).len(), 4);

    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "a_saved_model_gives_the_sorts_own_spikes_in_a_new_process"]);
    let child = command.env(MODEL_FOLDER, &folder).output().unwrap();
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    assert_eq!(fs::read_to_string(folder.join("applied.txt")).unwrap(), as_text(&sorted.sorting));
}

#[test]
fn a_model_keeps_its_ids_on_a_later_stretch() {
    let mut scene = drifting();
    scene.seconds = 25.0;
    let recording = Recording::new(&scene);
    let truth = Simulation::new(&scene).unwrap();
    let device = Device::host();
    let border = (14.0 * RATE) as u64;

    let mut earlier = Options::default();
    earlier.end_s = Some(14.0);
    let sorted = sort(&recording.source, &device, &earlier, &()).unwrap();
    let mut later = Options::default();
    later.start_s = Some(14.0);
    let applied = apply(&sorted.model, &recording.source, &device, &later, &()).unwrap();

    assert!(applied.sorting.times().iter().all(|&time| time >= border));
    assert_eq!(applied.units.len(), sorted.units.len());
    let before = ids(&truth.truth().sorting(0..border), &sorted.sorting);
    assert_eq!(ids(&truth.truth().sorting(border..u64::MAX), &applied.sorting), before);
}

#[test]
fn a_model_is_refused_for_another_rate_or_probe() {
    let model = Recording::new(&still()).fit();
    let refusal = |scene: Scene| {
        let source = Simulation::new(&scene).unwrap();
        let error = apply(&model, &source, &Device::host(), &Options::default(), &()).unwrap_err();
        assert!(error.is_bad_input(), "{error}");
        error.to_string()
    };
    let mut faster = still();
    faster.sample_rate = 20_000.0;
    assert!(refusal(faster).contains("is for 16000 Hz, and the recording has 20000 Hz"));
    assert!(refusal(scene(probes::tetrode(), 1.0, &[0])).contains("another probe"));
    assert!(refusal(drifting()).contains("a probe of 4 channels, not 14"));
}

#[test]
fn chunks_may_be_pushed_in_any_order() {
    let recording = Recording::new(&still());
    let model = recording.fit();
    let device = Device::host();
    let stream = Options::default().stream(&recording.source, &device, &()).unwrap();
    let matcher = Matcher::new(&device, &model).unwrap();
    let mut all_features: Vec<f32> = Vec::new();
    let gather = |features: &[f32]| {
        all_features.extend_from_slice(features);
        Ok(())
    };
    let all = matcher.push_all(&stream, gather).unwrap();
    assert!(all.spikes.len() > 100);

    assert_eq!(stream.chunks().count(), 4);
    let mut each = [2, 0, 3, 1].map(|chunk| matcher.push(&stream.reader().read(chunk).unwrap()).unwrap());
    each.sort_by_key(|pushed| pushed.matched.span.start);
    let mut matched = Matched::default();
    let mut features: Vec<f32> = Vec::new();
    for pushed in each {
        matched.append(pushed.matched);
        features.extend(pushed.features);
    }
    assert_eq!(matched, all);
    assert_eq!(features, all_features);
}

#[test]
fn a_chunk_with_too_small_a_margin_is_refused() {
    let recording = Recording::new(&still());
    let model = recording.fit();
    let device = Device::host();
    let stream = Stream::new(&recording.source, &device, 16, &StreamOptions::default(), &()).unwrap();
    let matcher = Matcher::new(&device, &model).unwrap();
    let error = matcher.push(&stream.reader().read(1).unwrap()).unwrap_err();
    assert!(error.is_bad_input() && error.to_string().contains("a margin of 16 samples"), "{error}");
}

#[test]
fn templates_from_outside_are_matched() {
    let recording = Recording::new(&still());
    let device = Device::host();
    let stream = Options::default().stream(&recording.source, &device, &()).unwrap();
    let preprocessing = calibrate(&stream, &CalibrateOptions::default()).unwrap().value;
    let motion = ProbeMotion::default();
    let chunk = stream.reader().read(1).unwrap();
    let whitened = Preprocessor::new(&device, &preprocessing, &motion).unwrap().whiten(&chunk).unwrap();
    let traces = whitened.traces.to_vec().unwrap();

    // The mean of a neuron's true spikes in that one chunk.
    let trains = recording.truth.trains();
    let template = |neuron: u32, unit: u32, channels: Vec<u32>| {
        let samples = preprocessing.samples();
        let times: Vec<u64> = trains[&neuron].iter().copied().filter(|time| chunk.span().contains(time)).collect();
        let mut mean = vec![0.0f32; channels.len() * samples];
        for &time in &times {
            let first = chunk.own.start + (time - chunk.first_frame) as usize - preprocessing.before;
            for (row, &channel) in mean.chunks_mut(samples).zip(&channels) {
                let trace = &traces[channel as usize * chunk.frames.samples()..];
                add_scaled(row, &trace[first..first + samples], 1.0 / times.len() as f32);
            }
        }
        UnitTemplate::new(unit, channels, mean, 1)
    };
    let mut templates = Templates::default();
    templates.list.push(template(0, 1, vec![0, 1, 2]));
    templates.list.push(template(1, 0, vec![3, 2, 1]));
    let model = SortModel::new(preprocessing, motion, templates, Matching::default()).unwrap();

    let applied = apply(&model, &recording.source, &device, &Options::default(), &()).unwrap();
    assert_eq!(ids(&recording.truth, &applied.sorting), [1, 0]);
}

#[test]
fn each_reference_sorts() {
    let recording = Recording::new(&still());
    for reference in [Reference::Auto, Reference::Median, Reference::None] {
        let sorted = recording.sort_rightly(|settings| settings.reference = reference);
        let channels = &sorted.model.preprocessing.channels;
        assert!(channels.iter().all(|channel| channel.referenced == (reference == Reference::Median)), "{reference:?}");
    }
}

#[test]
fn a_large_shank_gets_a_median_unless_that_is_turned_off() {
    let recording = Recording::new(&scene(probes::neuropixels(64).unwrap(), 0.5, &[10]));
    let device = Device::host();
    for reference in [Reference::Auto, Reference::None] {
        let options = options(|settings| settings.reference = reference);
        let stream = options.stream(&recording.source, &device, &()).unwrap();
        let channels = calibrate(&stream, &CalibrateOptions::from(&options.settings)).unwrap().value.channels;
        assert!(channels.iter().all(|channel| channel.referenced == (reference == Reference::Auto)), "{reference:?}");
    }
}

#[test]
fn each_polarity_finds_its_spikes() {
    for (positive_share, own) in [(0.0, Polarity::Negative), (1.0, Polarity::Positive)] {
        let mut scene = still();
        scene.population.positive_share = positive_share;
        let recording = Recording::new(&scene);
        for polarity in [own, Polarity::Both] {
            recording.sort_rightly(|settings| settings.polarity = polarity);
        }
    }
}

#[test]
fn each_detector_finds_the_units() {
    let recording = Recording::new(&still());
    for detector in [Detector::MatchedFilter, Detector::Threshold] {
        recording.sort_rightly(|settings| settings.detector = detector);
    }
}

#[test]
fn each_splitter_parts_two_units_on_one_channel() {
    let mut scene = scene(probes::tetrode(), 6.0, &[0, 0]);
    scene.population.given[0].snr = 10.0;
    scene.population.given[1].snr = 25.0;
    let recording = Recording::new(&scene);
    for splitter in [Splitter::Dip, Splitter::Hdbscan, Splitter::Both] {
        recording.sort_rightly(|settings| settings.splitter = splitter);
    }
}

#[test]
fn a_bad_channel_is_left_out_unless_that_is_turned_off() {
    let mut scene = still();
    scene.bad_channels = vec![(1, Fault::Noisy(8.0))];
    let recording = Recording::new(&scene);
    for exclude in [true, false] {
        let sorted = recording.sort_rightly(|settings| settings.exclude_bad_channels = exclude);
        assert_eq!(sorted.model.preprocessing.channels.iter().any(|channel| channel.index == 1), !exclude);
        let says_so =
            |warning: &Warning| matches!(warning, Warning::BadChannels { left_out, .. } if *left_out == exclude);
        assert!(sorted.typed_warnings.iter().any(says_so), "{:?}", sorted.warnings);
    }
}

#[test]
fn drift_is_followed_unless_that_is_turned_off() {
    let recording = Recording::new(&drifting());
    let followed = recording.sort(|settings| {
        settings.motion_window_um = 250.0;
        settings.max_motion_um = 40.0;
    });
    let [least, most] = followed.model.motion.extent_um();
    assert!((10.0..30.0).contains(&(most - least)), "20 µm of drift came out as {least} to {most}");
    assert_eq!(ids(&recording.truth, &followed.sorting).len(), 4);

    let ignored = recording.sort(|settings| settings.correct_motion = false);
    assert!(ignored.model.motion.shanks.is_empty());
    assert_eq!(ignored.model.templates.bins.count, 1);
    assert!(!ignored.typed_warnings.iter().any(|warning| matches!(warning, Warning::MotionOff { .. })));
}

#[test]
fn the_settings_of_preprocessing_reach_the_model() {
    let sorted = Recording::new(&still()).sort_rightly(|settings| {
        settings.highpass_hz = 400.0;
        settings.lowpass_hz = 5_000.0;
        settings.artefact_threshold = 50.0;
        settings.before_ms = 1.25;
        settings.after_ms = 2.5;
        settings.radius_um = 100.0;
        settings.max_channels = 16;
        settings.components = 4;
    });
    let preprocessing = &sorted.model.preprocessing;
    assert_eq!(preprocessing.band_hz, [400.0, 5_000.0]);
    assert_eq!(preprocessing.artefact_threshold, 50.0);
    assert_eq!([preprocessing.before, preprocessing.after], [20, 40]);
    assert_eq!(preprocessing.radius_um, 100.0);
    assert_eq!(preprocessing.max_channels, 16);
    assert_eq!(preprocessing.basis.len(), 4 * 60);
}

#[test]
fn the_settings_of_matching_reach_the_model() {
    let sorted = Recording::new(&still()).sort_rightly(|settings| {
        settings.chunk_s = 0.5;
        settings.match_threshold = 6.0;
        settings.amplitude_spread = 0.1;
        settings.match_rounds = 5;
    });
    let matching = &sorted.model.matching;
    assert_eq!(matching.chunk_s, 0.5);
    assert_eq!(matching.threshold, 6.0);
    assert_eq!(matching.amplitude_spread, 0.1);
    assert_eq!(matching.rounds, 5);
}

#[test]
fn stricter_learning_still_finds_clear_units() {
    Recording::new(&still()).sort_rightly(|settings| {
        settings.detection_threshold = 7.0;
        settings.split_threshold = 3.0;
        settings.merge_distance = 4.0;
        settings.merge_share = 0.25;
        settings.min_rate_hz = 2.0;
        settings.min_template_norm = 8.0;
    });
}

#[test]
fn a_limit_that_no_unit_meets_leaves_none_and_says_so() {
    let recording = Recording::new(&still());
    let results = [
        ("detection_threshold", recording.sort(|settings| settings.detection_threshold = 100.0)),
        ("min_rate_hz", recording.sort(|settings| settings.min_rate_hz = 100.0)),
        ("min_template_norm", recording.sort(|settings| settings.min_template_norm = 1_000.0)),
        ("match_threshold", recording.sort(|settings| settings.match_threshold = 100.0)),
    ];
    for (name, sorted) in results {
        assert!(sorted.units.is_empty(), "{name}");
        assert!(sorted.typed_warnings.contains(&Warning::NoUnits), "{name}");
    }
}

/// Counts the work of learning.
#[derive(Default)]
struct Effort {
    chunks: Cell<usize>,
    rounds: Cell<usize>,
}

impl Observer for Effort {
    fn progress(&self, stage: &str, done: usize, _total: usize) {
        match (stage, done) {
            ("detection", _) => self.chunks.set(done),
            ("refining", 0) => self.rounds.set(self.rounds.get() + 1),
            _ => {}
        }
    }
}

#[test]
fn learning_takes_the_sample_and_the_rounds_that_it_is_given() {
    let recording = Recording::new(&still());
    let options = options(|settings| {
        settings.fit_s = 2.0;
        settings.fit_rounds = 2;
    });
    let effort = Effort::default();
    let sorted = sort(&recording.source, &Device::host(), &options, &effort).unwrap();
    assert_eq!(effort.chunks.get(), 2);
    assert_eq!(effort.rounds.get(), 2);
    assert_eq!(ids(&recording.truth, &sorted.sorting).len(), 2);
}

#[test]
fn chunks_that_were_whitened_are_not_read_again_and_the_room_for_them_changes_no_result() {
    struct Counting<'a>(&'a MemorySource, AtomicUsize);
    impl Source for Counting<'_> {
        fn info(&self) -> &SourceInfo {
            self.0.info()
        }

        fn read(&self, first: u64, out: &mut [u8]) -> spikecube_model::Result<()> {
            let is_a_chunk = out.len() >= RATE as usize * self.info().frame_bytes();
            self.1.fetch_add(usize::from(is_a_chunk), Ordering::Relaxed);
            self.0.read(first, out)
        }
    }

    let recording = Recording::new(&drifting());
    let sort_within = |mebibytes: u64| {
        let source = Counting(&recording.source, AtomicUsize::new(0));
        let mut options = options(|settings| settings.fit_s = 7.0);
        options.memory_budget = Some(mebibytes << 20);
        let sorted = sort(&source, &Device::host(), &options, &()).unwrap();
        (sorted, source.1.into_inner())
    };
    let (roomy, few_reads) = sort_within(1024);
    let (tight, many_reads) = sort_within(176);
    // Once for the motion, and once to be whitened.
    assert_eq!(few_reads, 2 * 14);
    assert!(many_reads >= 4 * 14, "{many_reads} reads");
    assert_eq!((roomy.sorting, roomy.amplitudes, roomy.model), (tight.sorting, tight.amplitudes, tight.model));
}

#[test]
fn the_limits_of_a_good_unit_decide_its_label() {
    let mut scene = still();
    scene.seconds = 8.0;
    let recording = Recording::new(&scene);
    let model = recording.fit();
    let labels = |options: Options| {
        let applied = apply(&model, &recording.source, &Device::host(), &options, &()).unwrap();
        applied.units.iter().map(|unit| unit.label).collect::<Vec<_>>()
    };
    assert_eq!(labels(Options::default()), [Label::Good; 2]);
    assert_eq!(labels(options(|settings| settings.max_missed = 0.0)), [Label::Mua; 2]);
    // The neurons fire again after 2.5 ms, so a period of 5 ms looks contaminated by about a quarter.
    let with_limit = |max_contamination: f64| {
        options(|settings| {
            settings.refractory_ms = 5.0;
            settings.max_contamination = max_contamination;
        })
    };
    assert_eq!(labels(with_limit(0.01)), [Label::Mua; 2]);
    assert_eq!(labels(with_limit(1.0)), [Label::Good; 2]);
}

#[test]
fn a_radius_of_zero_is_widened_and_says_so() {
    let sorted =
        Recording::new(&scene(probes::tetrode(), 4.0, &[0, 3])).sort_rightly(|settings| settings.radius_um = 0.0);
    let preprocessing = &sorted.model.preprocessing;
    let widened =
        Warning::NeighbourhoodWidened { radius_um: preprocessing.radius_um, max_channels: preprocessing.max_channels };
    assert!(preprocessing.radius_um > 30.0);
    assert!(sorted.typed_warnings.contains(&widened), "{:?}", sorted.warnings);
}

#[test]
fn many_tetrodes_give_one_warning_about_motion() {
    let corners = probes::tetrode();
    let mut positions = Vec::new();
    let mut shanks = Vec::new();
    for shank in 0..16u32 {
        positions.extend(corners.positions().iter().map(|&[x, y]| [x + 300.0 * f64::from(shank), y]));
        shanks.extend([shank; 4]);
    }
    let probe = Probe::with_shanks(positions, shanks).unwrap();
    let sorted = Recording::new(&scene(probe, 1.0, &[0, 21, 42])).sort(|_| {});
    let mut counts = Vec::new();
    for warning in &sorted.typed_warnings {
        if let Warning::MotionOff { shanks, of } = warning {
            counts.push([shanks.len(), *of]);
        }
    }
    assert_eq!(counts, [[16, 16]]);
    assert_eq!(sorted.warnings.iter().filter(|text| text.contains("motion correction is off")).count(), 1);
}

#[test]
fn a_clean_unit_is_estimated_accurate_and_isolated_and_says_why_it_is_good() {
    for unit in Recording::new(&still()).sort_rightly(|_| {}).units {
        let metric = |name: &str| unit.metrics.iter().find(|(own, _)| *own == name).unwrap().1;
        assert!(metric("estimated_accuracy") > 0.95, "{unit:?}");
        assert!(metric("d_prime") > 10.0 && metric("l_ratio") < 1e-3, "{unit:?}");
        assert!(unit.reason.starts_with("estimated accuracy"), "{}", unit.reason);
    }
}
