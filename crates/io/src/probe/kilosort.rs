//! Kilosort's channel maps: MATLAB's `chanMap.mat`, and the JSON of version 4.

use matfile::{MatFile, NumericData};
use serde_json::Value;

use super::Draft;
use crate::{Error, Result};

pub(super) fn json(json: Value) -> Result<Draft> {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::NAN);
    let list = |name: &str| match json.get(name)? {
        Value::Array(values) => Some(values.iter().map(number).collect()),
        Value::Null => None,
        value => Some(vec![number(value)]),
    };
    // A file with MATLAB's names for the coordinates was converted from MATLAB, and may count as it does.
    let from_one = json.get("xcoords").is_some() && list("chanMap").is_some_and(|map: Vec<f64>| !map.contains(&0.0));
    channel_map(list, from_one)
}

pub(super) fn mat(bytes: &[u8]) -> Result<Draft> {
    // matfile panics on a class of variable that it does not know, and misreads the HDF5 inside a version 7.3 file.
    let parsed = (!bytes.starts_with(b"MATLAB 7.3")).then(|| std::panic::catch_unwind(|| MatFile::parse(bytes)));
    let Some(Ok(Ok(file))) = parsed else {
        return Err(Error::invalid("it is damaged, or no MAT file of version 5 to 7: in MATLAB, save it with '-v7'"));
    };
    macro_rules! widen {
        ($data:expr, $($class:ident)*) => {
            match $data {
                NumericData::Double { real, .. } => real.clone(),
                $(NumericData::$class { real, .. } => real.iter().map(|&value| value as f64).collect(),)*
            }
        };
    }
    let list = |name: &str| {
        Some(widen!(file.find_by_name(name)?.data(), Int8 UInt8 Int16 UInt16 Int32 UInt32 Int64 UInt64 Single))
    };
    channel_map(list, true)
}

fn channel_map(list: impl Fn(&str) -> Option<Vec<f64>>, from_one: bool) -> Result<Draft> {
    let lacks = |name| Error::invalid(format!("it lacks {name}: a channel map needs chanMap and the x and y of each"));
    let columns = match list("chanMap") {
        Some(map) if from_one && map.contains(&0.0) => {
            return Err(Error::invalid("chanMap holds 0, but in a MAT file it counts from 1: add 1 to it"));
        }
        Some(map) => map.iter().map(|channel| channel - f64::from(from_one)).collect(),
        None => list("chanMap0ind").ok_or_else(|| lacks("chanMap"))?,
    };
    let each = |names: &[&str]| match names.iter().find_map(|name| Some((name, list(name)?))) {
        Some((name, values)) if values.len() != columns.len() => {
            let (given, channels) = (values.len(), columns.len());
            Err(Error::invalid(format!("it has {given} {name} for {channels} channels: give one for each")))
        }
        found => Ok(found.map(|found| found.1)),
    };
    let xs = each(&["xcoords", "xc"])?.ok_or_else(|| lacks("xcoords or xc"))?;
    let ys = each(&["ycoords", "yc"])?.ok_or_else(|| lacks("ycoords or yc"))?;
    let (shanks, connected) = (each(&["kcoords", "shankInd"])?, each(&["connected"])?);
    let mut draft = Draft { sample_rate: list("fs").and_then(|rate| rate.first().copied()), ..Draft::default() };
    if let Some(&[count]) = list("n_chan").as_deref() {
        draft.mention(count - 1.0)?;
    }
    for (at, &column) in columns.iter().enumerate() {
        if connected.as_ref().is_none_or(|connected| connected[at] != 0.0) {
            draft.connect(column, [xs[at], ys[at]], shanks.as_ref().map_or(0.0, |shanks| shanks[at]))?;
        } else {
            draft.mention(column)?;
        }
    }
    Ok(draft)
}
