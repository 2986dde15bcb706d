//! Lending buffers to a kernel, and launching it.

use cubecl::prelude::BufferArg;

use crate::{Buffer, Element, Error, Result, buffer::Storage, device::Queue};

/// Queues `kernel`, a `#[cube(launch)]` function, on a [`Grid`](crate::interop::Grid), and gives a `Result<()>`.
///
/// `launch!(queue, kernel, grid, arguments..)` lends each `&Buffer`, `&mut Buffer`, [`Words`] and [`WordsMut`] among the
/// arguments and passes the others on. An empty grid runs nothing. It fails if a buffer is on another device or has an
/// element type that the device lacks; a kernel that does not compile fails at the next read of what it writes.
///
/// A lent slice is padded to 16 bytes, so give the kernel its sizes and do not ask the slice. `launch!(unchecked queue,
/// ..)`, in an `unsafe` block, calls a `#[cube(launch_unchecked)]` kernel, which must keep inside its buffers itself.
#[doc(hidden)]
#[macro_export]
macro_rules! __launch {
    (unchecked $queue:expr, $kernel:ident, $grid:expr $(, $argument:expr)* $(,)?) => {
        $crate::__launch!(@call launch_unchecked, $queue, $kernel, $grid $(, $argument)*)
    };
    (@call $how:ident, $queue:expr, $kernel:ident, $grid:expr $(, $argument:expr)*) => {'launch: {
        #[allow(unused_imports)]
        use $crate::interop::Plain as _;
        let (queue, grid): (&$crate::interop::Queue, $crate::interop::Grid) = ($queue, $grid);
        if !grid.is_empty() {
            $crate::__launch!(@lend 'launch, $kernel::$how, queue, grid, [] $(, $argument)*);
            $crate::interop::note_launch(stringify!($kernel));
        }
        $crate::Result::<()>::Ok(())
    }};
    // Each argument is made before the launch is submitted, since making it may submit too.
    (@lend $exit:lifetime, $launch:path, $queue:ident, $grid:ident, [$($lent:ident)*], $next:expr $(, $rest:expr)*) => {
        match $crate::interop::Argument($next).lend($queue) {
            Ok(lent) => $crate::__launch!(@lend $exit, $launch, $queue, $grid, [$($lent)* lent] $(, $rest)*),
            Err(error) => break $exit Err(error),
        }
    };
    (@lend $exit:lifetime, $launch:path, $queue:ident, $grid:ident, [$($lent:ident)*]) => {
        $queue.submit(|client| $launch(client, $grid.count(), $grid.dim() $(, $lent)*))
    };
    ($queue:expr, $kernel:ident, $grid:expr $(, $argument:expr)* $(,)?) => {
        $crate::__launch!(@call launch, $queue, $kernel, $grid $(, $argument)*)
    };
}

/// Lends a buffer's bytes as `&[u32]`, whatever its elements: the way to `i16` on wgpu, where kernels lack that type.
pub struct Words<'a, T: Element, const R: usize>(pub &'a Buffer<T, R>);

/// As [`Words`], to write.
pub struct WordsMut<'a, T: Element, const R: usize>(pub &'a mut Buffer<T, R>);

/// One argument of `launch!`. The methods for buffers are inherent, so they win over [`Plain`].
pub struct Argument<T>(pub T);

/// Passes on an argument that is not a buffer.
pub trait Plain<T> {
    /// The argument itself.
    fn lend(self, queue: &Queue) -> Result<T>;
}

impl<T> Plain<T> for Argument<T> {
    fn lend(self, _: &Queue) -> Result<T> {
        Ok(self.0)
    }
}

/// Lends `buffer` for a kernel to read, as a `Box<[T]>` field of a `CubeLaunch` struct. It fails as `launch!` does.
pub fn lend<T: Element, const R: usize>(queue: &Queue, buffer: &Buffer<T, R>) -> Result<BufferArg> {
    lend_as::<T, T, R>(queue, buffer)
}

/// As [`lend()`], to write.
pub fn lend_mut<T: Element, const R: usize>(queue: &Queue, buffer: &mut Buffer<T, R>) -> Result<BufferArg> {
    lend(queue, buffer)
}

/// Lends `buffer` as a slice of `As`.
fn lend_as<As: Element, T: Element, const R: usize>(queue: &Queue, buffer: &Buffer<T, R>) -> Result<BufferArg> {
    let device = buffer.device();
    let here = device.queue.as_ref().is_some_and(|own| own.client().service_id() == queue.client().service_id());
    let (Storage::Cube(handle), true) = (&buffer.storage, here) else {
        return Err(Error::Invalid(format!(
            "a buffer is on {device}, but the call runs on {}: make all its buffers on one device",
            queue.client().name()
        )));
    };
    if !device.supports::<As>() {
        return Err(Error::Unavailable(format!("{device} cannot compute with {}: use f32", As::NAME)));
    }
    // SAFETY: the length is that of the allocation.
    Ok(unsafe { BufferArg::from_raw_parts(handle.clone(), handle.size_in_used() as usize / size_of::<As>()) })
}

macro_rules! lendable {
    ($($argument:ty => $as:ty, |$it:ident| $buffer:expr;)+) => {$(
        impl<T: Element, const R: usize> Argument<$argument> {
            /// The buffer, as CubeCL takes it.
            pub fn lend(self, queue: &Queue) -> Result<BufferArg> {
                let $it = self.0;
                lend_as::<$as, T, R>(queue, $buffer)
            }
        }
    )+};
}

lendable! {
    &Buffer<T, R> => T, |buffer| buffer;
    &mut Buffer<T, R> => T, |buffer| buffer;
    Words<'_, T, R> => u32, |words| words.0;
    WordsMut<'_, T, R> => u32, |words| words.0;
}
