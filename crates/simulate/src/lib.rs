//! Seeded extracellular recordings with known spikes.
