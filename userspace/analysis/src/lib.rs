//! Turns recordings into tables. Each view is computed here once, as typed rows, for all formats.

mod calls;
mod category;
mod counters;
mod gpu;
mod mpi;
mod notes;
mod openmp;
mod run;
mod statistics;
pub mod views;

pub use category::Category;
pub use run::{Error, Filter, Frame, Run};
