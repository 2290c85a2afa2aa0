//! The selected processes and their threads.

mod counters;
mod identity;
mod job;
pub(crate) mod perf;
mod scout;
mod select;
mod tasks;

use std::sync::Arc;

use bprof_recording::ProcessId;
use parking_lot::Mutex;

pub(crate) use counters::Counters;
pub(crate) use identity::Describer;
pub(crate) use identity::name::of_command as name_of_command;
pub use job::user_name;
pub use scout::Scope;
pub(crate) use scout::Scout;
pub use select::describe_process;
pub(crate) use select::{process_of, select_trees};
pub(crate) use tasks::Tasks;

use crate::files::AddressSpace;

/// A process while it runs one program as one user. An exec or a change of user makes a new image.
pub(crate) struct Image {
    pub(crate) process: ProcessId,
    pub(crate) pid: u32,
    pub(crate) uid: Option<u32>,
    pub(crate) is_launcher: bool,
    pub(crate) is_principal: bool,
    /// Its mappings when last read, which outlive the process.
    pub(crate) space: Mutex<Option<Arc<AddressSpace>>>,
}
