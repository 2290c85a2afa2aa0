//! Tracing functions with uprobes: what to trace, where to put the probes, and attaching them.

mod attachments;
mod budget;
mod catalog;
mod cost;
mod hazards;
mod links;
mod listing;
mod loader;
mod matching;
mod pattern;
mod set;
mod sites;
mod tracer;
mod value;

pub(crate) use budget::{Budget, Indispensable};
pub(crate) use listing::check_matches;
pub use listing::{Listed, Program, list};
pub(crate) use loader::wanted_libraries;
pub(crate) use set::Found;
pub use set::ProbeSet;
pub(crate) use tracer::{Cause, Surroundings, Tracing, run_tracer};
