//! From stimuli as the user names them to times in a recording's joined files.

use std::path::Path;

use super::Timeline;
use crate::{
    Error, Result,
    events::{self, Event},
};

/// What `--events` names.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Stimuli {
    /// In seconds from the first sample of the first file.
    Listed(Vec<Event>),
    /// The pulses of the digital input with this name, such as `nidq:3`.
    Line(String),
}

impl Stimuli {
    /// Reads a file of events; or, if there is none and `name` ends in a colon and a number, takes it for a digital input.
    ///
    /// Fails as [`events::read`] does.
    pub fn named(name: &Path) -> Result<Self> {
        let is_line = |text: &&str| text.rsplit_once(':').is_some_and(|(_, line)| line.trim().parse::<u32>().is_ok());
        match name.to_str().filter(|_| !name.exists()).filter(is_line) {
            Some(line) => Ok(Self::Line(line.into())),
            None => events::read(name).map(Self::Listed),
        }
    }
}

impl Timeline {
    /// The stimuli as a sort takes them: in seconds of the joined files, at `sample_rate`.
    ///
    /// Those that fall where nothing was recorded are left out, with a warning. Fails if that is all of them, on a
    /// digital input that the run lacks, and as [`events::check`] does.
    pub fn events(&self, stimuli: &Stimuli, sample_rate: f64, warnings: &mut Vec<String>) -> Result<Vec<Event>> {
        let on_clock: Vec<Event> = match (stimuli, self.events_start_s) {
            (Stimuli::Line(name), _) => self.pulses(name)?,
            (Stimuli::Listed(listed), Some(start_s)) if !listed.is_empty() => {
                let end_s = self.stretches.iter().map(|stretch| self.end_s(stretch)).fold(start_s, f64::max);
                events::check(listed, sample_rate, end_s - start_s)?;
                listed.iter().map(|event| Event { onset_s: start_s + event.onset_s, ..*event }).collect()
            }
            (Stimuli::Listed(listed), _) => return Ok(listed.clone()),
        };
        let mut placed = Vec::new();
        let mut missed = 0;
        for event in &on_clock {
            let before = placed.len();
            // Triggers may overlap, and each then holds the artefact.
            for stretch in &self.stretches {
                let frame = |seconds: f64| (self.maps[stretch.map].own_s(seconds) - stretch.own_s) * stretch.rate;
                let onset = frame(event.onset_s);
                if (-0.5..stretch.frames as f64 - 0.5).contains(&onset) {
                    let end = frame(event.onset_s + event.duration_s).min(stretch.frames as f64);
                    let onset_s = (stretch.first_frame as f64 + onset.max(0.0)) / sample_rate;
                    placed.push(Event { onset_s, duration_s: (end - onset) / sample_rate });
                }
            }
            missed += usize::from(placed.len() == before);
        }
        let all = on_clock.len();
        if placed.is_empty() {
            return Err(Error::invalid(format!(
                "none of the {all} events falls within a recorded file: check --events"
            )));
        }
        if missed > 0 {
            warnings.push(format!("{missed} of the {all} events fall where nothing was recorded, and are left out"));
        }
        placed.sort_by(|a, b| a.onset_s.total_cmp(&b.onset_s));
        Ok(placed)
    }

    /// From each rising edge of a line to the falling one that follows it.
    fn pulses(&self, name: &str) -> Result<Vec<Event>> {
        let Some(line) = self.lines.iter().find(|line| line.name.eq_ignore_ascii_case(name.trim())) else {
            let names: Vec<&str> = self.lines.iter().map(|line| line.name.as_str()).collect();
            let known = match names.is_empty() {
                true => "none was found; name the run's folder, which holds the NI or OneBox files too".into(),
                false => format!("those with edges are {}", names.join(", ")),
            };
            return Err(Error::invalid(format!("--events {name} is no file, nor a digital input with edges: {known}")));
        };
        let pulse = |at: usize| {
            let onset_s = line.edges[at].seconds;
            let fall = line.edges.get(at + 1).filter(|next| !next.is_rising);
            Event { onset_s, duration_s: fall.map_or(0.0, |fall| fall.seconds - onset_s) }
        };
        Ok((0..line.edges.len()).filter(|&at| line.edges[at].is_rising).map(pulse).collect())
    }
}
