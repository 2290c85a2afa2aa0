//! What OpenMP's calls mean: constructs, teams, and where a worker's work belongs.

mod construct;
mod coverage;
mod helpers;
mod measures;
mod membership;
mod regions;
mod role;
mod sampled;
mod scopes;
mod shape;
mod survey;

pub(crate) use construct::Construct;
pub(crate) use helpers::fold_helpers;
pub(crate) use measures::{Measures, RegionMeasures, Share, ThreadMeasures};
pub(crate) use regions::Region;
use role::Role;
pub(crate) use sampled::Estimate;
pub(crate) use scopes::Scopes;
pub(crate) use survey::{Survey, place_workers};
