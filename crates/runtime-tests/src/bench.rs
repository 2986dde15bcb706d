//! Criterion benchmarks on any device, beside that device's copy bandwidth.

use std::{
    cell::LazyCell,
    env,
    time::{Duration, Instant},
};

use criterion::{Criterion, SamplingMode, Throughput};
use spikecube_core::{Buffer, Device, DeviceSpec, Real, Result};

/// The calls before the timed ones last this long. On wgpu, the first few after a pause can take four times as long.
const RAMP: Duration = Duration::from_millis(500);

/// One line of the closing table.
struct Row {
    name: String,
    bytes: usize,
    first: Duration,
    median: Duration,
}

/// The benchmarks of one run, on the device that `SPIKECUBE_DEVICE` names (by default `auto`).
pub struct Bench {
    device: Device,
    criterion: Criterion,
    rows: Vec<Row>,
}

fn timed(device: &Device, call: impl FnOnce() -> Result<()>) -> Duration {
    let start = Instant::now();
    call().and_then(|()| device.sync()).expect("the call succeeds");
    start.elapsed()
}

/// Repeats `call` for [`RAMP`] on a GPU.
fn ramp_up(device: &Device, mut call: impl FnMut() -> Duration) {
    let start = Instant::now();
    while device.limits().cpu_cores.is_none() && start.elapsed() < RAMP {
        call();
    }
}

impl Bench {
    /// Lets `register` run its benchmarks, then prints each one's time and its share of the copy bandwidth.
    pub fn run(register: impl FnOnce(&mut Self)) -> Result<()> {
        let spec = env::var("SPIKECUBE_DEVICE").map_or(Ok(DeviceSpec::Auto), |name| name.parse())?;
        let criterion = Criterion::default()
            .sample_size(11)
            .warm_up_time(Duration::from_millis(10))
            .measurement_time(Duration::from_millis(60))
            .nresamples(1001)
            .configure_from_args();
        let mut bench = Self { device: Device::open(spec)?, criterion, rows: Vec::new() };
        register(&mut bench);
        // Last, since CubeCL sizes its pages to the largest buffer so far.
        let bandwidth = bench.copy_bandwidth()?;
        println!("\n{}: a copy moves {:.1} GB/s, read plus written\n", bench.device, bandwidth / 1e9);
        println!("| operation | ms | first call, ms | share of copy bandwidth |\n| --- | --- | --- | --- |");
        for Row { name, bytes, first, median } in &bench.rows {
            let (first, median) = (first.as_secs_f64(), median.as_secs_f64());
            let share = 100.0 * *bytes as f64 / median / bandwidth;
            println!("| {name} | {:.3} | {:.0} | {share:.0}% |", median * 1e3, first * 1e3);
        }
        Ok(())
    }

    /// The device under test.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Times synchronised calls of what `prepare` returns, unless the command line filters `name` out.
    ///
    /// `bytes` is the least that the operation must read and write.
    pub fn measure<Call: FnMut() -> Result<()>>(
        &mut self,
        name: &str,
        bytes: usize,
        prepare: impl FnOnce(&Device) -> Result<Call>,
    ) {
        self.measure_on(name, bytes, |device| prepare(device).map(|mut call| (|| Ok(()), move |(): &mut ()| call())));
    }

    /// As [`Bench::measure`], for a call that uses up its input: before each, a new one is made off the clock.
    pub fn measure_on<Input, Make: FnMut() -> Result<Input>, Call: FnMut(&mut Input) -> Result<()>>(
        &mut self,
        name: &str,
        bytes: usize,
        prepare: impl FnOnce(&Device) -> Result<(Make, Call)>,
    ) {
        let (device, mut first, mut times) = (&self.device, None, Vec::new());
        let mut call = LazyCell::new(|| {
            let (mut make, mut call) = prepare(device).expect("the inputs fit the device");
            move || {
                let mut input = make().expect("the inputs fit the device");
                device.sync().expect("the inputs reach the device");
                timed(device, || call(&mut input))
            }
        });
        let mut group = self.criterion.benchmark_group(device.spec().map_or("device", DeviceSpec::backend));
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(name, |bencher| {
            if first.is_none() {
                first = Some((*call)());
                ramp_up(device, &mut *call);
            }
            bencher.iter_custom(|calls| {
                let from = times.len();
                times.extend((0..calls).map(|_| (*call)()));
                times[from..].iter().sum()
            });
        });
        group.finish();
        if let Some(first) = first {
            times.sort();
            self.rows.push(Row { name: name.to_owned(), bytes, first, median: times[times.len() / 2] });
        }
        drop(call);
        device.release_memory().expect("the device still runs");
    }

    /// Standard normal values, quick to make at any size: they repeat, with a prime period of about four million.
    pub fn noise<F: Real, const R: usize>(device: &Device, shape: [usize; R]) -> Result<Buffer<F, R>> {
        let len: usize = shape.iter().product();
        let period: Vec<F> = crate::noise(1, len.min(4_000_037)).into_iter().map(F::of).collect();
        let mut staging = spikecube_core::Staging::<F, R>::new(device, shape)?;
        for part in staging.as_mut_slice().chunks_mut(period.len().max(1)) {
            part.copy_from_slice(&period[..part.len()]);
        }
        staging.upload()
    }

    /// Bytes read plus written per second, over a buffer far larger than any cache.
    fn copy_bandwidth(&self) -> Result<f64> {
        let most = if self.device.limits().cpu_cores.is_some() { 1 << 28 } else { 1 << 30 };
        let bytes = self.device.limits().buffer_bytes.min(most) as usize / 32 * 32;
        let source = Self::noise::<f32, 1>(&self.device, [bytes / 4])?;
        let copy = || timed(&self.device, || source.try_clone().map(drop));
        copy();
        ramp_up(&self.device, copy);
        let mut times: Vec<_> = (0..11).map(|_| copy()).collect();
        times.sort();
        Ok(2.0 * bytes as f64 / times[5].as_secs_f64())
    }
}
