//! Whether a file has the calls with which a program copies its code onto huge pages.

use rustc_hash::FxHashSet;

use super::{Call, Text};

const PROT_EXEC: u64 = 4;
const MAP_FIXED: u64 = 0x10;
const MREMAP_FIXED: u64 = 2;

impl Text {
    /// Whether it moves memory to an address of its choice, or both maps memory at such an address and
    /// makes memory executable.
    pub fn may_remap_code(&self) -> bool {
        let mut calls =
            self.calls(|name| matches!(name, "mmap" | "mmap64" | "mprotect" | "mremap"));
        // A static program has the C library's loader, whose functions have reserved names.
        let is_reserved = |name: &str| name.starts_with('_') && !name.starts_with("_Z");
        let reserved = self.definitions().iter().filter(|(name, _)| is_reserved(name));
        let reserved: FxHashSet<_> = reserved.map(|(_, &address)| address).collect();
        calls.retain(|call| !reserved.contains(&call.caller().0));
        let passes = |callee: &str, argument, flag: u64| {
            let has_flag =
                |call: &Call<'_>| call.constant_passed(argument).is_some_and(|it| it & flag != 0);
            calls.iter().any(|call| call.callee.starts_with(callee) && has_flag(call))
        };
        passes("mremap", 3, MREMAP_FIXED)
            || (passes("mmap", 3, MAP_FIXED)
                && (passes("mmap", 2, PROT_EXEC) || passes("mprotect", 2, PROT_EXEC)))
    }
}
