//! A Vulkan driver that passes every call on to Mesa's software driver, and fails where a test asks it to.
//!
//! `device_faults.rs` builds this file alone, as a library. `DEVICE_FAULT=lost:N` loses the device at its submission
//! `N`, from 0, and `DEVICE_FAULT=full:N` refuses allocation `N` and all that follow, as when another process holds the
//! memory. The file `fault` appears once a call was made to fail.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    fs,
    mem::transmute,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

const OUT_OF_DEVICE_MEMORY: i32 = -2;
const DEVICE_LOST: i32 = -4;

/// A handle or a pointer: the calls below take only these and counts, in registers, and none is looked into.
type Word = usize;
type Call = unsafe extern "C" fn(Word, Word, Word, Word) -> i32;
type Lookup = unsafe extern "C" fn(Word, *const c_char) -> Option<Call>;

static DEVICE_LOOKUP: OnceLock<Call> = OnceLock::new();
static SUBMIT: OnceLock<Call> = OnceLock::new();
static ALLOCATE: OnceLock<Call> = OnceLock::new();

fn mesa(name: &CStr) -> Lookup {
    unsafe extern "C" {
        fn dlopen(file: *const c_char, mode: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Lookup>;
    }
    const NOW: c_int = 2;
    let library = unsafe { dlopen(c"libvulkan_lvp.so".as_ptr(), NOW) };
    assert!(!library.is_null(), "install mesa-vulkan-drivers");
    unsafe { dlsym(library, name.as_ptr()) }.unwrap()
}

fn fails(kind: &str, calls: &AtomicUsize) -> bool {
    let from = env::var("DEVICE_FAULT").unwrap().strip_prefix(kind).map(|from| from.parse().unwrap());
    from.is_some_and(|from| calls.fetch_add(1, SeqCst) >= from) && fs::write("fault", "").is_ok()
}

unsafe extern "C" fn submit(a: Word, b: Word, c: Word, d: Word) -> i32 {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if fails("lost:", &CALLS) { DEVICE_LOST } else { unsafe { SUBMIT.wait()(a, b, c, d) } }
}

unsafe extern "C" fn allocate(a: Word, b: Word, c: Word, d: Word) -> i32 {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if fails("full:", &CALLS) { OUT_OF_DEVICE_MEMORY } else { unsafe { ALLOCATE.wait()(a, b, c, d) } }
}

unsafe extern "C" fn device_lookup(device: Word, name: *const c_char) -> Option<Call> {
    unsafe { intercept(transmute::<Call, Lookup>(*DEVICE_LOOKUP.wait()), device, name) }
}

unsafe fn intercept(lookup: Lookup, owner: Word, name: *const c_char) -> Option<Call> {
    let real = unsafe { lookup(owner, name) }?;
    let (kept, ours): (_, Call) = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"vkGetDeviceProcAddr" => (&DEVICE_LOOKUP, unsafe { transmute::<Lookup, Call>(device_lookup) }),
        b"vkQueueSubmit" => (&SUBMIT, submit),
        b"vkAllocateMemory" => (&ALLOCATE, allocate),
        _ => return Some(real),
    };
    kept.get_or_init(|| real);
    Some(ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdGetInstanceProcAddr(instance: Word, name: *const c_char) -> Option<Call> {
    unsafe { intercept(mesa(c"vk_icdGetInstanceProcAddr"), instance, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> i32 {
    let negotiate = mesa(c"vk_icdNegotiateLoaderICDInterfaceVersion");
    unsafe { transmute::<Lookup, unsafe extern "C" fn(*mut u32) -> i32>(negotiate)(version) }
}
