//! Tracing functions with uprobes: what to trace, where to put the probes, and attaching them.

mod attachments;
mod body_returns;
mod budget;
mod catalog;
mod clients;
mod cost;
mod links;
mod listing;
mod matching;
mod optional;
mod pattern;
mod pauses;
mod placing;
mod remapping;
mod requests;
mod schedule;
mod set;
mod set_limits;
mod sites;
mod spellings;
mod tracepoint_budget;
mod tracer;
mod value;
mod wanted;

pub(crate) use budget::{Budget, Indispensable};
pub(crate) use listing::check_matches;
pub use listing::{Listed, Program, list};
pub(crate) use pauses::{PauseBudget, name_interests};
pub(crate) use placing::{Cause, Surroundings};
pub(crate) use set::Found;
pub use set::ProbeSet;
pub(crate) use tracepoint_budget::TracepointBudget;
pub(crate) use tracer::{Tracing, run_tracer};
