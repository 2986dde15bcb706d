//! From a stream that was found to one that is open, by the reader of its format.

use std::path::Path;

use super::{find::Found, options::Options};
use crate::{
    ProbeFile, Result, cleaned, companion,
    files::{self, DataFile, within},
    mtscomp, openephys, spikeglx,
    stream::Stream,
};

pub(crate) fn stream(found: Found, options: &Options, probe: Option<&ProbeFile>) -> Result<Stream> {
    let compressed = |data: &Path| files::extension(data) == "cbin";
    let index_path = |data: &Path| companion::expect(data, &["ch"]);
    let structure = if let Found::OpenEphys(path, _) = &found { Some(path.clone()) } else { None };
    let mut stream = match found {
        Found::Cleaned(path) => cleaned::read(&path)?,
        Found::SpikeGlx { meta, data } => spikeglx::read(&meta, &data)?,
        Found::OpenEphys(path, stream) => stream.read(&path, probe.is_some())?,
        Found::Settings(path, band) => band.read(&path)?,
        Found::Damaged(_, error) => return Err(error),
        Found::Bare(data) if compressed(&data) => {
            Stream::new("mtscomp", mtscomp::Index::read(&index_path(&data)?)?.info, &data)
        }
        Found::Bare(data) => options.raw(data, probe)?,
    };
    if compressed(&stream.data) {
        stream.attach(index_path(&stream.data)?)?;
    }
    options.apply(&mut stream, probe)?;
    if stream.data.exists() {
        stream.file = Some(DataFile::open(&stream.data)?);
    }
    stream.measure()?;
    if let Some(structure) = structure {
        openephys::timing::read(&structure, &mut stream);
    }
    within(stream.metadata.first().unwrap_or(&stream.data), stream.info.check())?;
    Ok(stream)
}
