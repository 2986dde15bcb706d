//! The `.prb` files of Klusta, SpyKING CIRCUS and tridesclous.

use std::collections::HashMap;

use super::{
    Draft,
    python::{self, Value},
};
use crate::{Error, Result};

/// Where the wires of a tetrode without geometry are put, in µm.
const TETRODE: [[f64; 2]; 4] = [[0.0, 0.0], [20.0, 0.0], [0.0, 20.0], [20.0, 20.0]];

pub(super) fn parse(text: &str) -> Result<Draft> {
    let names = python::assignments(text)?;
    let Some(Value::Dict(groups)) = names.get("channel_groups") else {
        return Err(Error::invalid("it has no dictionary channel_groups: add one, with channels and geometry"));
    };
    let mut draft = Draft::default();
    if let Some(Value::Number(count)) = names.get("total_nb_channels") {
        draft.mention(count - 1.0)?;
    }
    let mut unplaced = false;
    for (index, (key, group)) in groups.iter().enumerate() {
        let shank = match key {
            Value::Number(number) => number.to_string(),
            Value::Text(name) => name.clone(),
            _ => index.to_string(),
        };
        let refuse = |problem: &str| Error::invalid(format!("channel group {shank} {problem}"));
        let channels = group.get("channels").and_then(Value::numbers);
        let channels = channels.ok_or_else(|| refuse("has no list of channels: add 'channels': [0, 1, ...]"))?;
        let mut geometry = HashMap::new();
        match group.get("geometry") {
            Some(Value::Dict(entries)) => {
                for (channel, position) in entries {
                    let Value::Number(channel) = channel else {
                        return Err(refuse("has geometry not by channel number"));
                    };
                    // A dead channel is taken off the list, but its column is still in the recording.
                    geometry.insert(draft.mention(*channel)?, position);
                }
            }
            Some(Value::List(positions)) if positions.len() == channels.len() => {
                geometry.extend(channels.iter().map(|&channel| channel as usize).zip(positions));
            }
            _ => {}
        }
        let tetrode = geometry.is_empty() && channels.len() <= TETRODE.len();
        unplaced |= tetrode;
        for (at, &channel) in channels.iter().enumerate() {
            let position = match geometry.get(&draft.mention(channel)?).and_then(|position| position.numbers()) {
                _ if tetrode => Some(TETRODE[at]),
                numbers => numbers.and_then(|numbers| numbers.try_into().ok()),
            };
            let lacks = || refuse(&format!("has no (x, y) for channel {channel}: add it to 'geometry'"));
            draft.connect(channel, position.ok_or_else(lacks)?, &shank)?;
        }
    }
    if unplaced {
        draft.warnings.push("a channel group has no geometry: it is taken as a tetrode, 20 µm wide".into());
    }
    Ok(draft)
}
