//! The folder that a sort writes into: locked, and changed only by a commit that survives being killed.
//!
//! A commit is a series of renames, and the name of the folder that holds the new result says how far it got:
//! `staging` (being written), `ready` (whole; the old result is being cleared as `plan.json` says), `moving` (its
//! files are being moved in). The next claim carries on from `ready` or `moving`.

mod checksum;

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    files::{self, bad, failed},
};

/// Never removed: a run could otherwise lock a file that another has just unlinked.
const LOCK: &str = ".spikecube.lock";
const MANIFEST: &str = ".spikecube.files";
const SCRATCH: &str = ".spikecube-work";
const PLAN: &str = "plan.json";
const PLAN_VERSION: u32 = 1;
/// The file whose presence says that a result is whole.
const LAST: &str = "spike_times.npy";
/// The report can be written again, so it is known by its title and not by a checksum.
const REPORT: &str = "report.html";
const REPORT_TITLE: &str = "<title>spikecube report</title>";
/// What systems and file managers leave in an empty folder.
const LITTER: [&str; 4] = [".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"];

/// The files of a result, each with its [`checksum()`].
type Manifest = BTreeMap<String, Option<u32>>;

/// What must go before the new result moves in.
#[derive(Serialize, Deserialize)]
struct Plan {
    format_version: u32,
    /// The folder for what is kept.
    aside: String,
    /// Each name, and whether it is kept.
    clear: Vec<(String, bool)>,
}

impl Plan {
    fn read(path: &Path) -> Result<Self> {
        let damaged = |cause| bad(path, format!("damaged ({cause}): delete its folder and sort again"));
        let json: serde_json::Value = serde_json::from_slice(&files::read_bytes(path)?).map_err(damaged)?;
        if json["format_version"].as_u64().is_some_and(|version| version > PLAN_VERSION.into()) {
            return Err(bad(path, "a later spikecube left this result half moved in: update spikecube"));
        }
        Self::deserialize(json).map_err(damaged)
    }
}

/// An output folder that this process alone may write, until the value is dropped or the process ends.
///
/// ```
/// use spikecube_io::OutputFolder;
/// # let parent = tempfile::tempdir()?;
/// # let path = parent.path().join("sorted");
/// let output = OutputFolder::claim(&path, false)?;
/// assert!(OutputFolder::claim(&path, false).is_err());
/// std::fs::write(output.staging_dir().join("spike_times.npy"), "...")?;
/// output.commit()?;
/// assert!(path.join("spike_times.npy").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct OutputFolder {
    path: PathBuf,
    work: PathBuf,
    staging: PathBuf,
    /// From a killed run's commit, which this claim finished.
    warnings: Vec<String>,
    _lock: File,
    /// Changes to the disk that are left before a test's simulated kill.
    #[cfg(test)]
    fuse: std::cell::Cell<usize>,
}

impl OutputFolder {
    /// Makes the folder if need be, locks it, and finishes any commit that was cut off.
    ///
    /// Fails, as bad input, if another run holds the folder, if it has files and spikecube did not write it, and if it
    /// holds a finished result and `overwrite` is false.
    pub fn claim(path: impl AsRef<Path>, overwrite: bool) -> Result<Self> {
        let path = path.as_ref();
        if path.as_os_str().is_empty() || path.symlink_metadata().is_ok() && !path.is_dir() {
            return Err(bad(path, "this is no folder: give --out a new or empty folder"));
        }
        fs::create_dir_all(path).map_err(|cause| failed("create", path, cause))?;
        let has = |name| path.join(name).exists();
        let foreign = |name: &str| {
            bad(path, format!("it holds {name}, which spikecube did not write: give --out a new or empty folder"))
        };
        // Listed first: by the time another run's files are seen, its lock file can be seen too.
        let stranger = names(path)?.into_iter().find(|name| !LITTER.contains(&name.as_str()));
        if let Some(name) = stranger.filter(|_| !has(LOCK) && !has("spikecube.json")) {
            return Err(foreign(&name));
        }

        let lock = File::options().create(true).truncate(false).write(true).open(path.join(LOCK));
        let lock = lock.map_err(|cause| failed("write in", path, cause))?;
        let scratch = path.join(SCRATCH);
        let mut warnings = Vec::new();
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(bad(path, "another run is writing this folder: wait for it, or give --out another folder"));
            }
            // Some cluster file systems are mounted without locks.
            Err(TryLockError::Error(cause)) if cause.kind() == ErrorKind::Unsupported => {
                warnings.push(format!("{} cannot be locked: a second run into it is not refused", path.display()));
            }
            Err(TryLockError::Error(cause)) => return Err(failed("lock", path, cause)),
        }
        let mut output = Self {
            path: path.into(),
            work: scratch.join("work"),
            staging: scratch.join("staging"),
            warnings,
            _lock: lock,
            #[cfg(test)]
            fuse: usize::MAX.into(),
        };

        let aside = output.install()?;
        output.warnings.extend(aside);
        if has(LAST) && !has("spikecube.json") && !has(MANIFEST) {
            return Err(foreign(LAST));
        }
        // With a plan still here, the run that made this result never ended, and its command may be repeated.
        if has(LAST) && !overwrite && !scratch.join(PLAN).exists() {
            return Err(bad(path, "it holds a finished sort: pass --overwrite to replace it, or give another --out"));
        }
        output.remove(&output.staging)?;
        output.create(&output.staging)?;
        output.create(&output.work)?;
        Ok(output)
    }

    /// The folder itself, where the result will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder for checkpoints. It holds whatever an unfinished run left, and a commit removes it.
    pub fn work_dir(&self) -> &Path {
        &self.work
    }

    /// An empty folder to write the result into.
    pub fn staging_dir(&self) -> &Path {
        &self.staging
    }

    /// Moves the staged result in, `spike_times.npy` last, removes the work folder, and gives warnings for the user.
    ///
    /// An earlier result is deleted, unless it was curated or edited: then all of it moves to `curation-N`. No file
    /// that spikecube did not write is deleted. Fails if no `spike_times.npy` was staged, or a file cannot be moved,
    /// as on Windows while Phy has it open.
    pub fn commit(self) -> Result<Vec<String>> {
        self.commit_with_report(|_| Ok(()))
    }

    /// [`OutputFolder::commit`], once `report` has added `report.html` to the staging folder. The other files' checksums
    /// are taken meanwhile, so it must change none. Fails also as it does.
    pub fn commit_with_report<E: From<Error>>(
        self,
        report: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        let staging = &self.staging;
        let staged = names(staging)?;
        if !staged.iter().any(|name| name == LAST) {
            return Err(bad(staging, format!("no {LAST} was written, so there is no result to commit")).into());
        }
        let mut sums = Ok(Manifest::new());
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| sums = manifest(staging, &staged));
            report(staging)
        })?;
        let mut sums = sums?;
        sums.extend(staging.join(REPORT).exists().then(|| (REPORT.into(), None)));
        Ok(self.move_in(&sums)?)
    }

    fn move_in(mut self, sums: &Manifest) -> Result<Vec<String>> {
        let staged: Vec<String> = sums.keys().cloned().collect();
        self.save(&self.staging.join(MANIFEST), sums)?;
        if self.path.join(LAST).exists() {
            // The old result is about to go, so the new one must outlast a power cut.
            for path in files::list(&self.staging)?.iter().filter(|path| path.is_file()) {
                self.step("write", path, || File::options().write(true).open(path)?.sync_all())?;
            }
        }
        let scratch = self.path.join(SCRATCH);
        self.save(&scratch.join(PLAN), &self.plan(&staged)?)?;
        self.rename(&self.staging, &scratch.join("ready"))?;
        let aside = self.install()?;
        self.warnings.extend(aside);

        // Renamed first, so that no later run meets half of the checkpoints.
        let spent = scratch.join("spent");
        self.remove(&spent)?;
        if self.work.exists() {
            self.rename(&self.work, &spent)?;
        }
        self.remove(&spent)?;
        self.remove(&scratch)?;
        Ok(self.warnings)
    }

    fn plan(&self, staged: &[String]) -> Result<Plan> {
        let saved = fs::read(self.path.join(MANIFEST)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut ours: Manifest = saved.unwrap_or_default();
        if self.path.join(LAST).exists() {
            ours.extend([MANIFEST, REPORT].map(|name| (name.into(), None)));
        }
        if fs::read(self.path.join(REPORT)).is_ok_and(|page| !String::from_utf8_lossy(&page).contains(REPORT_TITLE)) {
            ours.remove(REPORT);
        }
        let mut old = names(&self.path)?;
        old.retain(|name| ours.contains_key(name) || staged.contains(name) || name == MANIFEST || is_phys(name));
        old.sort_by_key(|name| name != LAST);
        let curated = manifest(&self.path, &old)?.iter().any(|(name, sum)| *sum != ours.get(name).copied().flatten());
        let aside = (1..).map(|number| format!("curation-{number}")).find(|name| !self.path.join(name).exists());
        let clear = old.iter().map(|name| (name.clone(), curated || !ours.contains_key(name))).collect();
        Ok(Plan { format_version: PLAN_VERSION, aside: aside.unwrap_or_default(), clear })
    }

    /// Carries a commit on from wherever it stands. Gives a warning if anything was moved aside.
    fn install(&self) -> Result<Option<String>> {
        let [plan, ready, moving] = [PLAN, "ready", "moving"].map(|name| self.path.join(SCRATCH).join(name));
        if ready.exists() {
            let Plan { aside, clear, .. } = Plan::read(&plan)?;
            let aside = self.path.join(aside);
            for (name, keep) in clear {
                let path = self.path.join(&name);
                if keep && path.symlink_metadata().is_ok() {
                    self.create(&aside)?;
                    self.rename(&path, &aside.join(name))?;
                } else {
                    self.remove(&path)?;
                }
            }
            self.rename(&ready, &moving)?;
        }
        if moving.exists() {
            let mut staged = names(&moving)?;
            staged.sort_by_key(|name| name == LAST);
            for name in staged {
                self.rename(&moving.join(&name), &self.path.join(name))?;
            }
            self.remove(&moving)?;
        }
        // The plan outlasts the moves, so a run that follows a kill can say this too.
        let aside = Plan::read(&plan).ok().map(|plan| self.path.join(plan.aside)).filter(|aside| aside.exists());
        Ok(aside.map(|aside| {
            format!("files from before that were curated, edited or made by Phy were moved to {}", aside.display())
        }))
    }

    /// Every change to the disk goes through here.
    fn step(&self, verb: &str, path: &Path, change: impl FnOnce() -> io::Result<()>) -> Result<()> {
        #[cfg(test)]
        self.fuse.set(self.fuse.get().checked_sub(1).ok_or_else(|| bad(path, "killed"))?);
        change().map_err(|cause| failed(verb, path, cause))
    }

    fn save(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        self.step("write", path, || fs::write(path, serde_json::to_vec(value)?))
    }

    fn create(&self, path: &Path) -> Result<()> {
        self.step("create", path, || fs::create_dir_all(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.step("move", from, || fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.step("remove", path, || match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
            Ok(_) => fs::remove_file(path),
            Err(_) => Ok(()),
        })
    }
}

fn names(folder: &Path) -> Result<Vec<String>> {
    Ok(files::list(folder)?.iter().map(|path| files::name(path)).collect())
}

/// Whether Phy would take this for a part of the result. Left in place, it would describe the wrong units.
fn is_phys(name: &str) -> bool {
    let starts = |prefixes: &[&str], ends| prefixes.iter().any(|start| name.starts_with(start)) && name.ends_with(ends);
    name == ".phy"
        || starts(&["spike_", "_phy_"], ".npy")
        || [".tsv", ".csv"].iter().any(|end| starts(&["cluster_"], end))
}

fn manifest(folder: &Path, names: &[String]) -> Result<Manifest> {
    names.par_iter().map(|name| Ok((name.clone(), checksum(&folder.join(name))?))).collect()
}

/// The checksum of a file of the result; `None` for what tells only of a run, and for Phy's caches.
fn checksum(path: &Path) -> Result<Option<u32>> {
    let name = files::name(path);
    if [MANIFEST, REPORT, "spikecube.json"].contains(&&*name) || name.starts_with("_phy_") || !path.is_file() {
        return Ok(None);
    }
    checksum::crc32(path).map(Some)
}

#[cfg(test)]
mod tests;
