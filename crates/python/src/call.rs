//! The border with Python: running without the GIL, and turning errors and panics into exceptions.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc},
    thread,
    time::Duration,
};

use numpy::{Element, PyArray1};
use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    prelude::*,
};

/// The command's flags, which the crates' messages name, and the keywords that stand for them here.
const KEYWORDS: [(&str, &str); 13] = [
    ("--probe", "probe="),
    ("--stream", "stream="),
    ("--sample-rate", "sample_rate="),
    ("--channels", "channels="),
    ("--dtype", "dtype="),
    ("--uv-per-bit", "uv_per_bit="),
    ("--offset", "offset="),
    ("--bad-channels", "bad_channels="),
    ("--shank", "shank="),
    ("--tetrodes", "tetrodes=True"),
    ("--events", "events="),
    ("--overwrite", "overwrite=True"),
    ("--out", "folder="),
];

/// A message of the crates, in Python's terms.
#[pyfunction]
pub fn reworded(message: String) -> String {
    KEYWORDS.iter().fold(message, |text, (flag, keyword)| match text.strip_prefix(flag) {
        Some(rest) => format!("{keyword}{rest}"),
        None => text.replace(&format!(" {flag}"), &format!(" {keyword}")),
    })
}

/// An exception, which any of the crates' errors converts to.
pub struct Failure(pub PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    fn new(is_bad_input: bool, message: String) -> Self {
        Self(if is_bad_input { PyValueError::new_err(reworded(message)) } else { PyRuntimeError::new_err(message) })
    }
}

impl From<spikecube_core::Error> for Failure {
    fn from(error: spikecube_core::Error) -> Self {
        Self::new(error.is_bad_input(), error.to_string())
    }
}

impl From<spikecube_model::Error> for Failure {
    fn from(error: spikecube_model::Error) -> Self {
        match &error {
            spikecube_model::Error::Io { cause, .. } => Self(io::Error::new(cause.kind(), error.to_string()).into()),
            _ => Self::new(error.is_bad_input(), error.to_string()),
        }
    }
}

impl From<spikecube_sorter::Error> for Failure {
    fn from(error: spikecube_sorter::Error) -> Self {
        match error {
            spikecube_sorter::Error::Data(error) => error.into(),
            _ => Self::new(error.is_bad_input(), error.to_string()),
        }
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    // A fork copies no threads, so a child would wait for ever on the pools that its parent started.
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    if *FIRST_USER.get_or_init(process::id) != process::id() {
        return Err(PyRuntimeError::new_err(
            "this process was forked from one that had used spikecube, whose threads and devices do not survive a \
             fork: start it with multiprocessing.get_context(\"spawn\")",
        ));
    }
    let work = || {
        crate::dlpack::reclaim();
        work()
    };
    // CubeCL panics on some faults of a driver.
    let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("no cause was given");
        PyRuntimeError::new_err(format!("unexpected fault ({cause}): if it is the device's, try device=\"host\""))
    });
    outcome?.map_err(|failure| failure.0)
}

/// Runs `work` without the GIL.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| guarded(work))
}

/// Runs long `work` that cannot be stopped on a thread of its own. Ctrl-C ends the wait, and the result is dropped.
pub fn run_aside<T: Send + 'static>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send + 'static) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(guarded(work))))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(gone) => return Err(PyRuntimeError::new_err(gone.to_string())),
            }
        }
    })
}

/// The value that `word` names among `choices`.
pub fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(word.trim()));
    found.map(|choice| choice.1).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        Failure::new(true, format!("{name} is {word:?}: use one of {}", words.join(", ")))
    })
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Values that reach Python as a flat NumPy array, with no copy.
pub struct Flat<T>(pub Vec<T>);

impl<'py, T: Element> IntoPyObject<'py> for Flat<T> {
    type Target = PyArray1<T>;
    type Output = Bound<'py, PyArray1<T>>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(PyArray1::from_vec(py, self.0))
    }
}

impl<T> FromIterator<T> for Flat<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}
