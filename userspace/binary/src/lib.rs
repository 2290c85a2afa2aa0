//! What a profiler needs from one ELF file: names, unwind rules and places to probe.
//!
//! The files are other people's, so every size and offset in them is checked, and they are read
//! with `pread`: a mapped file that its owner truncates would kill us with SIGBUS.

mod address;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod linker_name;
mod routines;
mod symbolize;
mod symbols;
pub mod unwind;
pub mod x86;

pub use address::{Address, FileOffset};
pub use demangle::{demangle, demangle_fortran, without_parameters};
pub use dwarf::{DebugFiles, DebugInfo, DebugProblem, DescribedFunction, SupplementLink};
pub use elf::{Binary, DebugLink, Segment};
pub use error::Error;
pub use linker_name::{LinkerName, Part, whole_function};
pub use routines::{Lines, Position, Routine, Routines};
pub use symbolize::{SourceFrame, Symbolizer};
pub use symbols::{Symbol, SymbolKind, obscurity};
