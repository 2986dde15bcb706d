//! Python bindings of spikecube.
