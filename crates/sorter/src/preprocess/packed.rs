//! Whitened traces as templates are learnt and matched on them: rounded to 16 bits, whether they are kept or not.
//!
//! They then take no more room than their frames, and no result depends on the room that there is. The rounding adds 3
//! millionths of the traces' energy.

use spikecube_core::{Buffer, Device, Packed};

use super::{Preprocessor, Whitened};
use crate::{
    Result,
    stream::{Chunk, Place},
};

pub(crate) struct PackedTraces {
    pub place: Place,
    traces: Packed<2>,
    /// With no traces of its own.
    rest: Whitened,
}

impl PackedTraces {
    pub fn unpack(&self) -> Result<Whitened> {
        let Whitened { traces: _, blanked, artefacts, noise, displacement_um, mixings, left } = &self.rest;
        Ok(Whitened {
            traces: self.traces.unpack()?,
            blanked: blanked.clone(),
            artefacts: artefacts.clone(),
            noise: noise.clone(),
            displacement_um: displacement_um.clone(),
            mixings: mixings.clone(),
            left: left.clone(),
        })
    }
}

impl Preprocessor<'_> {
    pub(crate) fn whiten_packed(&self, chunk: &Chunk) -> Result<PackedTraces> {
        let whitened = self.whiten(chunk)?;
        let none = Buffer::empty(&Device::host(), [0, 0])?;
        Ok(PackedTraces {
            place: chunk.place(),
            traces: Packed::new(&whitened.traces)?,
            rest: Whitened { traces: none, ..whitened },
        })
    }
}
