//! The records of mapped files, and of the names of places in them.

use prost::Message;

/// A mapped file, or code that has none.
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    /// Its [`crate::ModuleId`].
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The path as its process saw it, or a name in square brackets.
    #[prost(string, tag = "2")]
    pub path: String,
    /// The GNU build id, if it has one.
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    /// `mpi` or `openmp` if it exports that runtime's entry points, whatever its name.
    #[prost(string, tag = "4")]
    pub runtime: String,
}

/// The source frames of one location.
#[derive(Clone, PartialEq, Message)]
pub struct Symbol {
    /// Its [`crate::LocationId`].
    #[prost(uint32, tag = "1")]
    pub location: u32,
    /// The function that was compiled, then each one inlined into it.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<SymbolFrame>,
    /// The id of its [`Routine`], or 0.
    #[prost(uint32, tag = "3")]
    pub routine: u32,
    /// The number of the innermost loop around it there, or 0.
    #[prost(uint32, tag = "4")]
    pub innermost_loop: u32,
}

/// A function, and the line that it is at.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SymbolFrame {
    /// A string id.
    #[prost(uint32, tag = "1")]
    pub function: u32,
    /// A string id, or 0.
    #[prost(uint32, tag = "2")]
    pub file: u32,
    /// The line, or 0.
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// The name that `function` was demangled from, as a string id, or 0.
    #[prost(uint32, tag = "4")]
    pub linker_name: u32,
}

/// A process maps a module.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Load {
    /// Its [`crate::ProcessId`].
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Its [`crate::ModuleId`].
    #[prost(uint32, tag = "2")]
    pub module: u32,
    /// Whether it is the process's executable.
    #[prost(bool, tag = "3")]
    pub is_executable: bool,
}
