//! What a profiler needs from one ELF file: names, unwind rules and places to probe.
//!
//! The files are other people's, so every size and offset in them is checked, and they are read
//! with `pread`: a mapped file that its owner truncates would kill us with SIGBUS.

mod address;
mod demangle;
mod elf;
mod error;
mod producer;
mod routines;
mod sanitized;
mod symbolize;
mod symbols;
pub mod unwind;
pub mod x86;

pub use address::{Address, FileOffset};
pub use demangle::{demangle, without_parameters};
pub use elf::{Binary, DebugLink};
pub use error::Error;
pub use routines::{Lines, Position, Routine, Routines};
pub use symbolize::{SourceFrame, Symbolizer, whole_function};
pub use symbols::{Symbol, SymbolKind};
