//! Numbers that must not be confused. Ids are local to one recording and are never reused in it.

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);
    )*};
}

id! {
    /// A process, from its fork to its exit.
    ProcessId,
    /// A thread.
    ThreadId,
    /// A mapped file, or code that has none.
    ModuleId,
    /// An offset in a module.
    LocationId,
    /// A location and the stack of its caller. 0 is the empty stack.
    StackId,
    /// A traced function.
    FunctionId,
}

impl ModuleId {
    /// Code in a file that could not be told apart.
    pub const UNKNOWN: Self = Self(0);
    /// Code that no file backs.
    pub const ANONYMOUS: Self = Self(1);
    /// The kernel's library in each process.
    pub const VDSO: Self = Self(2);
    /// The kernel and its modules.
    pub const KERNEL: Self = Self(u32::MAX);
}

/// Nanoseconds since the recording began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

impl Nanos {
    /// The same in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl From<std::time::Duration> for Nanos {
    fn from(duration: std::time::Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}
