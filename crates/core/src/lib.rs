//! Devices, typed buffers, launch geometry and scan primitives on CubeCL and the host.
