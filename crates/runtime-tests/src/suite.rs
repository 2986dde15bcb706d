//! From checks to named tests.

use std::{env, error::Error, process::ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use spikecube_core::{Buffer, Device, DeviceSpec, Forms, Real, interop};

/// What a check returns. It may also panic, as `assert!` does.
pub type Outcome = Result<(), Box<dyn Error>>;

/// Adds `check::<f32>`, `check::<f64>` and `check::<f16>` to a suite, named after the module and the function.
#[macro_export]
macro_rules! for_floats {
    ($suite:expr, $($check:ident),+ $(,)?) => {$(
        $suite.typed::<f32>(concat!(module_path!(), "::", stringify!($check)), $check::<f32>);
        $suite.typed::<f64>(concat!(module_path!(), "::", stringify!($check)), $check::<f64>);
        $suite.typed::<spikecube_core::f16>(concat!(module_path!(), "::", stringify!($check)), $check::<spikecube_core::f16>);
    )+};
}

/// Adds checks that have no float type to a suite.
#[macro_export]
macro_rules! for_devices {
    ($suite:expr, $($check:ident),+ $(,)?) => {$(
        $suite.untyped(concat!(module_path!(), "::", stringify!($check)), $check);
    )+};
}

/// Adds checks that run on the host alone, such as those against SciPy, to a suite.
#[macro_export]
macro_rules! for_host {
    ($suite:expr, $($check:ident),+ $(,)?) => {$(
        $suite.on_host(concat!(module_path!(), "::", stringify!($check)), $check);
    )+};
}

/// A device under test, or why it did not open.
struct Target {
    name: String,
    device: spikecube_core::Result<Device>,
    forms: Forms,
}

/// The tests of one run.
pub struct Suite {
    targets: Vec<Target>,
    trials: Vec<Trial>,
}

fn asked_backends() -> Vec<String> {
    let built = [("cpu", cfg!(feature = "cpu")), ("wgpu", cfg!(feature = "wgpu")), ("cuda", cfg!(feature = "cuda"))];
    match env::var("SPIKECUBE_BACKENDS") {
        Ok(list) => list.split(',').filter(|name| !["", "host"].contains(name)).map(str::to_owned).collect(),
        Err(_) => built.iter().filter(|backend| backend.1).map(|backend| backend.0.to_owned()).collect(),
    }
}

impl Suite {
    /// Opens the backends, lets `register` add checks, and runs them as the command line says.
    pub fn run(register: impl FnOnce(&mut Self)) -> ExitCode {
        let mut targets = Vec::new();
        for name in ["host".to_owned()].into_iter().chain(asked_backends()) {
            let device = name.parse::<DeviceSpec>().and_then(Device::open).map(|device| device.with_poisoned_memory());
            if let Some(gpu) = device.as_ref().ok().filter(|device| device.limits().cpu_cores.is_none()) {
                let (name, forms) = (format!("{name}::portable"), Forms::Portable);
                targets.push(Target { name, device: Ok(gpu.with_forms(forms)), forms });
            }
            targets.push(Target { name, device, forms: Forms::Fastest });
        }
        let devices = || targets.iter().flat_map(|target| &target.device);
        let on_gpu = devices().any(|device| !device.is_host() && device.limits().cpu_cores.is_none());
        let has_planes = devices().any(|device| device.limits().plane_lanes.is_some());

        interop::record_launches();
        let mut suite = Self { targets, trials: Vec::new() };
        register(&mut suite);
        let arguments = Arguments::from_args();
        let checks = libtest_mimic::run(&arguments, suite.trials);
        let whole = arguments.filter.is_none() && arguments.skip.is_empty() && !arguments.list && !arguments.ignored;
        let launched = Trial::test("every_kernel_was_launched", move || every_kernel_was_launched(has_planes));
        // A panic fails every open device, so this comes after all the checks.
        let watched =
            suite.targets.into_iter().filter(|target| target.forms == Forms::Fastest && target.name != "host");
        let mut closing: Vec<_> = watched.map(a_hidden_panic_is_an_error).collect();
        closing.extend(on_gpu.then_some(launched));
        let one_at_a_time = Arguments { test_threads: Some(1), ..arguments };
        if checks.has_failed() || whole && libtest_mimic::run(&one_at_a_time, closing).has_failed() {
            return ExitCode::FAILURE;
        }
        ExitCode::SUCCESS
    }

    /// See [`for_floats!`]. The portable forms are tested in `f32`.
    pub fn typed<F: Real>(&mut self, path: &str, check: fn(&Device) -> Outcome) {
        let wanted = |target: &Target| target.forms == Forms::Fastest || F::NAME == "f32";
        self.add(&format!("{path}::{}", F::NAME), wanted, Device::supports::<F>, check);
    }

    /// See [`for_devices!`].
    pub fn untyped(&mut self, path: &str, check: fn(&Device) -> Outcome) {
        self.add(path, |_| true, |_| true, check);
    }

    /// See [`for_host!`].
    pub fn on_host(&mut self, path: &str, check: fn(&Device) -> Outcome) {
        self.add(path, |target| target.name == "host", |_| true, check);
    }

    /// A check of each backend that reads public recordings, and so runs only with `--include-ignored`.
    pub fn on_public_data(&mut self, path: &str, check: fn(&Device) -> Outcome) {
        let first = self.trials.len();
        self.add(path, |target| target.name != "host" && target.forms == Forms::Fastest, |_| true, check);
        let added = self.trials.split_off(first);
        self.trials.extend(added.into_iter().map(|trial| trial.with_ignored_flag(true)));
    }

    fn add(
        &mut self,
        path: &str,
        wanted: impl Fn(&Target) -> bool,
        supported: fn(&Device) -> bool,
        check: fn(&Device) -> Outcome,
    ) {
        let name = path.split_once("::").map_or(path, |(_crate, name)| name);
        for target in self.targets.iter().filter(|target| wanted(target)) {
            let device = target.device.clone();
            self.trials.push(Trial::ignorable_test(format!("{}::{name}", target.name), move || {
                let device = device?;
                if !supported(&device) {
                    return Ok(Completion::ignored_with("the device lacks this type"));
                }
                check(&device)?;
                Ok(Completion::Completed)
            }));
        }
    }
}

fn a_hidden_panic_is_an_error(target: Target) -> Trial {
    Trial::test(format!("{}::a_hidden_panic_is_an_error", target.name), move || {
        let device = Device::open(target.name.parse()?)?;
        let values = Buffer::<u32, 1>::zeros(&device, [1])?;
        assert_eq!(values.to_vec()?, [0]);
        let queue = interop::queue(&device).ok_or("a backend has a queue")?;
        assert!(queue.client().exclusive(|| assert_eq!(values.len(), 0, "planted by the test")).is_err());
        assert!(values.to_vec().is_err_and(|error| error.to_string().contains("planted by the test")));
        Ok(())
    })
}

/// A kernel whose name ends in `_planes` needs plane operations, and is excused where no device has them.
fn every_kernel_was_launched(has_planes: bool) -> Result<(), Failed> {
    let kernels: Vec<_> = include_str!(concat!(env!("OUT_DIR"), "/kernels.txt")).lines().collect();
    if let Some(twins) = kernels.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("two kernels are named {}: rename one", twins[0]).into());
    }
    let launched = interop::launched_kernels();
    let missed: Vec<_> =
        kernels.iter().filter(|name| !launched.contains(*name) && (has_planes || !name.ends_with("_planes"))).collect();
    if kernels.is_empty() || !missed.is_empty() {
        return Err(format!("of {} kernels, no test launched {missed:?}", kernels.len()).into());
    }
    Ok(())
}
