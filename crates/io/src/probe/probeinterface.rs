//! probeinterface's JSON: a group of probes, each a list of contacts.

use serde::Deserialize;
use serde_json::Value;

use super::{Draft, micrometres};
use crate::{Error, Result};

#[derive(Deserialize)]
struct Group {
    probes: Vec<Probe>,
}

#[derive(Deserialize)]
struct Probe {
    contact_positions: Vec<Vec<f64>>,
    si_units: Option<String>,
    /// Negative for a contact that is not wired.
    device_channel_indices: Option<Vec<f64>>,
    /// Numbers or text.
    shank_ids: Option<Vec<Value>>,
}

pub(super) fn parse(json: Value) -> Result<Draft> {
    let Group { probes } = serde_json::from_value(json)
        .map_err(|cause| Error::invalid(format!("{cause}: give a probeinterface file or a Kilosort channel map")))?;
    let mut draft = Draft::default();
    let wired = probes.iter().any(|probe| probe.device_channel_indices.is_some());
    if !wired {
        draft.warnings.push(
            "it has no device_channel_indices, so contact 0 is taken as channel 0 and so on; most headstages are wired \
             otherwise: set the wiring in probeinterface"
                .into(),
        );
    }
    for (index, probe) in probes.iter().enumerate() {
        let refuse = |problem: String| Error::invalid(format!("probe {index} {problem}"));
        let contacts = probe.contact_positions.len();
        let lists = [
            ("device_channel_indices", probe.device_channel_indices.as_ref().map(Vec::len)),
            ("shank_ids", probe.shank_ids.as_ref().map(Vec::len)),
        ];
        if let Some((name, Some(length))) = lists.iter().find(|list| list.1.is_some_and(|length| length != contacts)) {
            return Err(refuse(format!("has {length} {name} for {contacts} contacts: give one for each")));
        }
        if wired && probe.device_channel_indices.is_none() {
            draft.warnings.push(format!("probe {index} has no device_channel_indices, so it is left out"));
            continue;
        }
        let unit = probe.si_units.as_deref().unwrap_or("um");
        let scale = micrometres(unit).ok_or_else(|| refuse(format!("has si_units {unit:?}: use um, mm or m")))?;
        let axes = plane(&probe.contact_positions)
            .ok_or_else(|| refuse("does not lie in a plane of two axes: give it 2-D contact_positions".into()))?;
        for (contact, position) in probe.contact_positions.iter().enumerate() {
            let column = probe.device_channel_indices.as_ref().map_or(draft.contacts.len() as f64, |all| all[contact]);
            let shank = probe.shank_ids.as_ref().map_or("0".into(), |ids| match &ids[contact] {
                Value::String(name) => name.trim().into(),
                number => number.to_string(),
            });
            if column >= 0.0 {
                let shank = if probes.len() > 1 { format!("{index}/{shank}") } else { shank };
                draft.connect(column, axes.map(|axis| position[axis] * scale), shank)?;
            }
        }
    }
    Ok(draft)
}

/// The two axes in which the contacts lie.
fn plane(positions: &[Vec<f64>]) -> Option<[usize; 2]> {
    let all_have = |axes| positions.iter().all(|position| position.len() == axes);
    if all_have(2) {
        return Some([0, 1]);
    }
    let flat = |axis: usize| positions.iter().all(|position| (position[axis] - positions[0][axis]).abs() < 1e-9);
    [[0, 1], [0, 2], [1, 2]].into_iter().find(|[a, b]| all_have(3) && flat(3 - a - b))
}
