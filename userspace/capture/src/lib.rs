//! Everything that needs privilege: loading the BPF programs, selecting processes, attaching
//! probes, and draining their events into a recording.

mod bpf;
mod check;
mod counting;
mod credentials;
mod drain;
mod error;
mod files;
mod gauges;
mod handles;
mod launch;
mod machine;
mod priority;
mod probes;
mod proc;
mod profiler;
mod secrets;
mod session;
mod sink;
mod target;
mod texts;
mod waits;

pub use check::{Capability, capabilities};
pub use counting::PerfEvent;
pub use credentials::Credentials;
pub use error::Error;
pub use launch::{Invoker, Launch, was_ignored};
pub use probes::{Listed, ProbeSet, Program, list as list_probes};
pub use profiler::{Options, Profiler, Selection, Status, Unwind};
pub use secrets::{KnownSecrets, redact_arguments, redact_variable};
pub use target::{Scope, describe_process, user_name};
