//! Everything that needs privilege: loading the BPF programs, selecting processes, attaching
//! probes, and draining their events into a recording.

mod bpf;
mod check;
mod credentials;
mod drain;
mod error;
mod files;
mod launch;
mod probes;
mod proc;
mod session;
mod sink;
mod target;

pub use check::{Capability, capabilities};
pub use credentials::Credentials;
pub use error::Error;
pub use launch::{Invoker, Launch};
pub use probes::ProbeSet;
pub use session::{Options, Profiler, Selection, Status, Unwind};
pub use target::process_name;
