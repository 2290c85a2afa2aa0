//! Turns recordings into tables. Each view is computed here once, as typed rows, for all formats.

mod calls;
mod category;
pub mod compare;
mod counters;
mod events;
mod gpu;
mod live;
mod mpi;
mod nodes;
mod notes;
mod openmp;
pub mod profile;
mod run;
mod statistics;
mod teams;
pub mod timeline;
pub mod views;

pub use category::Category;
pub use live::Live;
pub use nodes::expand_hosts;
pub use run::{Error, Filter, Frame, Location, Module, Run, Sampled, Task, Watcher, World};
pub use statistics::Statistics;
