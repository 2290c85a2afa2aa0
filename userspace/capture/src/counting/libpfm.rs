//! libpfm's names for events. It is loaded when needed, so that nobody else has to install it.

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys::perf_event_attr;
use libloading::Library;

use super::Encoding;

/// `PFM_PLM0 | PFM_PLM3`, and `PFM_OS_PERF_EVENT`.
const KERNEL_AND_USER: c_int = 1 | 8;
const PERF_EVENT: c_int = 1;

/// `pfm_perf_encode_arg_t`.
#[repr(C)]
struct Request {
    attributes: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    results: [c_int; 4],
}

type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut Request) -> c_int;

pub(super) struct Libpfm {
    encode: Encode,
    _library: Library,
}

impl Libpfm {
    pub(super) fn load() -> Option<&'static Self> {
        static LOADED: OnceLock<Option<Libpfm>> = OnceLock::new();
        // SAFETY: the signatures are those of pfmlib.h, and the library stays loaded for good.
        let load = || unsafe {
            let library = Library::new("libpfm.so.4").ok()?;
            (library.get::<unsafe extern "C" fn() -> c_int>(b"pfm_initialize").ok()?() == 0)
                .then_some(())?;
            let encode = *library.get::<Encode>(b"pfm_get_os_event_encoding").ok()?;
            Some(Self { encode, _library: library })
        };
        LOADED.get_or_init(load).as_ref()
    }

    pub(super) fn encode(&self, name: &str) -> Option<Encoding> {
        let (name, mut attributes) = (CString::new(name).ok()?, Encoding::default().attributes());
        let mut request = Request {
            attributes: &mut attributes,
            full_name: std::ptr::null_mut(),
            size: size_of::<Request>(),
            results: [0; 4],
        };
        // SAFETY: the pointers are valid for the call, and both structures state their size.
        let status =
            unsafe { (self.encode)(name.as_ptr(), KERNEL_AND_USER, PERF_EVENT, &mut request) };
        // SAFETY: every member of both unions is a 64-bit integer.
        let config = unsafe {
            [
                attributes.config,
                attributes.__bindgen_anon_3.config1,
                attributes.__bindgen_anon_4.config2,
            ]
        };
        (status == 0).then(|| Encoding {
            kind: attributes.type_,
            config,
            excludes_user: attributes.exclude_user() == 1,
            excludes_kernel: attributes.exclude_kernel() == 1,
            period: None,
        })
    }
}
