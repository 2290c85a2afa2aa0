//! Tracing functions with uprobes: what to trace, where to put the probes, and attaching them.

mod catalog;
mod hazards;
mod links;
mod loader;
mod pattern;
mod set;
mod sites;
mod tracer;

pub use set::ProbeSet;
pub(crate) use tracer::{Cause, Tracer, Tracing};
