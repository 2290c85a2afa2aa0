//! The recording file: its records, a builder and writer, and a streaming reader.
//! `docs/recording-format.md` describes the bytes.

mod builder;
mod context;
mod counters;
mod events;
mod excerpt;
mod file;
mod ids;
mod records;
mod routines;
mod shift;
mod tables;

pub use builder::{Builder, Dropped};
pub use context::{Clock, Job, Machine, MemoryMap, Setting};
pub use counters::{Count, PerfEvent, Reading, Series};
pub use events::{Call, CallKind, Calls, Completeness, Pause, Sample, Samples, Wait, Waits};
pub use excerpt::Excerpt;
pub use file::{Allowance, Ending, Error, FILE_NAME, FORMAT_VERSION, Reader, Writer};
pub use ids::{FunctionId, LocationId, ModuleId, Nanos, ProcessId, StackId, ThreadId};
pub use records::{
    Chunk, Function, Header, Load, Module, Notice, NoticeKind, Process, Progress, Symbol,
    SymbolFrame, Thread, Ticket, ValueNames,
};
pub use routines::{Loop, Routine};
pub use tables::Tables;
