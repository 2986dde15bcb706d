//! Readers for SpikeGLX, Open Ephys, mtscomp and probe files, and Phy folders in both directions.
