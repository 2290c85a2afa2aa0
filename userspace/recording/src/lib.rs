//! The recording file: its records, a builder and writer, and a streaming reader.
//! `docs/recording-format.md` describes the bytes.

mod builder;
mod chunk;
mod code;
mod context;
mod counters;
mod events;
mod excerpt;
mod file;
mod header;
mod ids;
mod names;
mod notices;
mod routines;
mod shift;
mod tables;
mod tasks;
mod tracing;

pub use builder::{Builder, Dropped};
pub use chunk::{Chunk, Progress};
pub use code::{Load, Module, Symbol, SymbolFrame};
pub use context::{Clock, Job, Machine, MemoryMap, Setting};
pub use counters::{Count, PerfEvent, Reading, Series};
pub use events::{Call, CallKind, Calls, Completeness, Pause, Sample, Samples, Wait, Waits};
pub use excerpt::Excerpt;
pub use file::{Allowance, Ending, Error, FILE_NAME, FORMAT_VERSION, Reader, Writer};
pub use header::Header;
pub use ids::{FunctionId, LocationId, ModuleId, Nanos, ProcessId, StackId, ThreadId};
pub use names::fold_brackets;
pub use notices::{Notice, NoticeKind};
pub use routines::{Loop, Routine};
pub use tables::Tables;
pub use tasks::{Process, Thread};
pub use tracing::{Function, Ticket, ValueNames};
