//! What an MPI function does, as the names of its values tell.

use bprof_recording::{Function, ValueNames};

/// The part that a function plays in moving data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    Finalize,
    /// It moves data, or makes a request.
    Operation,
    /// It takes a message for a later receive, as `MPI_Mprobe` does.
    MatchedProbe,
    Start,
    /// It waits for requests, or tests them.
    Complete,
    Cancel,
    Free,
    /// It ends a split collective read or write.
    EndSplit,
    Other,
}

impl Role {
    /// It is `None` for a function of another probe set.
    pub(super) fn of(function: &Function) -> Option<Self> {
        let at_entry = |name| reads(function.entry.as_ref(), name);
        let role = match function.name.as_str() {
            _ if function.set != "mpi" => return None,
            "MPI_Init" | "MPI_Init_thread" => Self::Init,
            "MPI_Finalize" => Self::Finalize,
            _ if at_entry("started") => Self::Start,
            _ if at_entry("request") => Self::Complete,
            _ if at_entry("cancels") => Self::Cancel,
            _ if at_entry("frees") => Self::Free,
            _ if at_entry("ends_split") => Self::EndSplit,
            _ if reads(function.exit.as_ref(), "message") => Self::MatchedProbe,
            _ if moves_data(function) || makes_handles(function) => Self::Operation,
            _ => Self::Other,
        };
        Some(role)
    }
}

/// Whether its calls have bytes of their own.
pub(super) fn moves_data(function: &Function) -> bool {
    let at_entry = |name| reads(function.entry.as_ref(), name);
    ["count", "size", "bytes", "from"].into_iter().any(at_entry)
        && !reads(function.exit.as_ref(), "message")
}

/// Whether it gives out the handles of requests, of matched messages, or of split accesses to files.
pub(super) fn makes_handles(function: &Function) -> bool {
    let at_exit = |name| reads(function.exit.as_ref(), name);
    ["request", "persistent", "message"].into_iter().any(at_exit)
        || reads(function.entry.as_ref(), "begins_split")
}

pub(super) fn reads(names: Option<&ValueNames>, name: &str) -> bool {
    names.is_some_and(|names| names.values.iter().chain(&names.items).any(|known| known == name))
}
