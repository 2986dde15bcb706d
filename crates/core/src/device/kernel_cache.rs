//! Compiled kernels on disk, and filling that cache from several threads.

use super::Device;

/// Keeps compiled kernels in the user's cache folder, so that the next run of this build skips compiling them.
///
/// It sets CubeCL's configuration for the process, so a program calls it, before it opens a device, and a library does
/// not. Returns whether it took effect: not without the feature `kernel-cache`, nor once a device was opened.
pub fn cache_kernels() -> bool {
    #[cfg(feature = "kernel-cache")]
    {
        use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};

        let mut config = CubeClRuntimeConfig::default();
        config.compilation.cache = true;
        config.environment.name = "spikecube".to_owned();
        config.environment.path = CacheConfig::Global;
        config.environment.records.level = cubecl::records::RecordLevel::Off;
        CubeClRuntimeConfig::try_set(config.override_from_env())
    }
    #[cfg(not(feature = "kernel-cache"))]
    false
}

/// A way to compile kernels for a CUDA device beside its own thread, on which they are compiled one after another.
#[derive(Debug)]
pub struct Compiler {
    #[cfg(feature = "cuda")]
    id: cubecl::device::DeviceId,
}

impl Compiler {
    /// Calls `rehearse` with another device on the same card, which shares no buffer with the first. The kernels that it
    /// launches there go into the [cache](cache_kernels), where the first finds them. Its memory is then given back.
    ///
    /// Fails if that device does.
    pub fn run(self, rehearse: impl FnOnce(&Device)) -> crate::Result<()> {
        #[cfg(feature = "cuda")]
        {
            type Server = <cubecl_cuda::CudaRuntime as cubecl_runtime::runtime::Runtime>::Server;

            let start = || Ok::<_, std::convert::Infallible>(cubecl::prelude::Client::load::<Server>(self.id));
            let client = super::fault::Watch::start().run(start).map_err(crate::Error::Device)?;
            let device = Device::of_client(None, client);
            rehearse(&device);
            device.release_memory()
        }
        #[cfg(not(feature = "cuda"))]
        {
            drop(rehearse);
            Ok(())
        }
    }
}

impl Device {
    /// `count` compilers, the first time that this build asks for this `purpose` on this kind of card; later, none.
    ///
    /// There are also none on any device but CUDA's, or where kernels are not [cached](cache_kernels).
    pub fn compilers(&self, purpose: &str, count: u16) -> Vec<Compiler> {
        #[cfg(feature = "cuda")]
        if let (Some(super::DeviceSpec::Cuda(ordinal)), Some(queue)) = (self.spec, &self.queue) {
            use cubecl_server::compiler::{build_id_hash, compilation_store};

            let key = format!("{:x} {purpose}", build_id_hash());
            let is_first = compilation_store("spikecube-rehearsed", &queue.client().properties().identity.name)
                .is_some_and(|mut asked| asked.get_mut(&key).is_none() && asked.insert(key, true).is_ok());
            // CubeCL starts a thread for each id, and finds the card by the index alone. Its own have the type 0.
            let compiler = |type_id| Compiler { id: cubecl::device::DeviceId { type_id, index_id: ordinal as u16 } };
            return (1..=count).filter(|_| is_first).map(compiler).collect();
        }
        let _ = (purpose, count);
        Vec::new()
    }
}
