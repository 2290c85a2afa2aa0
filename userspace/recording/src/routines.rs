//! Functions as they were compiled, with their loops.

use prost::Message;

/// A function that has a location, and loops or a known compiler.
#[derive(Clone, PartialEq, Message)]
pub struct Routine {
    /// Its name, as a string id.
    #[prost(uint32, tag = "1")]
    pub name: u32,
    /// The compiler and its options, as a string id, or 0.
    #[prost(uint32, tag = "2")]
    pub producer: u32,
    /// Its loops in pre-order, numbered from 1.
    #[prost(message, repeated, tag = "3")]
    pub loops: Vec<Loop>,
}

/// A loop of the machine code.
#[derive(Clone, PartialEq, Message)]
pub struct Loop {
    /// The number of the loop around it, or 0.
    #[prost(uint32, tag = "1")]
    pub parent: u32,
    /// The address of its header, as the linker assigned it.
    #[prost(uint64, tag = "2")]
    pub address: u64,
    /// Its source file, as a string id, or 0.
    #[prost(uint32, tag = "3")]
    pub file: u32,
    /// Its first line, or 0.
    #[prost(uint32, tag = "4")]
    pub first_line: u32,
    /// Its last line, or 0.
    #[prost(uint32, tag = "5")]
    pub last_line: u32,
    /// Its own floating-point instructions that are scalar, and 128, 256 and 512 bits wide.
    #[prost(uint32, repeated, tag = "6")]
    pub widths: Vec<u32>,
}
