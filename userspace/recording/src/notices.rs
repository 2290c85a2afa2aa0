//! The records of what limits the data.

use prost::{Enumeration, Message};

/// Something that limits the data.
#[derive(Clone, PartialEq, Message)]
pub struct Notice {
    /// What it is.
    #[prost(enumeration = "NoticeKind", tag = "1")]
    pub kind: i32,
    /// When it happened.
    #[prost(uint64, tag = "2")]
    pub time_ns: u64,
    /// The [`crate::ProcessId`] that it concerns.
    #[prost(uint32, optional, tag = "3")]
    pub process: Option<u32>,
    /// A sentence, or what the kind says.
    #[prost(string, tag = "4")]
    pub text: String,
    /// The [`crate::FunctionId`] of the function that the text names, since several can have one name.
    #[prost(uint32, optional, tag = "5")]
    pub function: Option<u32>,
}

/// The kinds of [`Notice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum NoticeKind {
    /// The text says it all, and it bears on the samples.
    Sampling = 0,
    /// The text says it all, and it bears on the traced calls. If it has a function, that got no probes.
    Tracing = 1,
    /// The probe set named in the text was attached when its functions may already have run.
    AttachedLate = 2,
    /// The probes of the function named in the text were removed from the process, for their cost.
    Shed = 3,
    /// The outlined function named in the text has probes from now on, and was run before without.
    BodyFoundLate = 4,
}
