//! What OpenMP's calls mean: constructs, teams, and where a worker's work belongs.

mod construct;
mod measures;
mod regions;
mod sampled;
mod scopes;
mod survey;

pub(crate) use construct::{Construct, Role};
pub(crate) use measures::{Measures, Share, ThreadMeasures};
pub(crate) use regions::Region;
pub(crate) use sampled::{Estimate, place_workers};
pub(crate) use scopes::Scopes;
#[allow(unused_imports)]
pub(crate) use survey::Survey;
