//! The records of traced functions, and of what the values in their calls stand for.

use std::collections::BTreeMap;

use prost::Message;

/// A traced function.
#[derive(Clone, PartialEq, Message)]
pub struct Function {
    /// The name that users know it by.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The probe set that asked for it.
    #[prost(string, tag = "2")]
    pub set: String,
    /// Whether calls made from within another function of its set are the library's own.
    #[prost(bool, tag = "3")]
    pub outermost_only: bool,
    /// What is read when it is entered.
    #[prost(message, optional, tag = "4")]
    pub entry: Option<ValueNames>,
    /// What is read when it returns.
    #[prost(message, optional, tag = "5")]
    pub exit: Option<ValueNames>,
    /// What it is to its runtime, if the analysis needs to know.
    #[prost(string, tag = "6")]
    pub role: String,
    /// For one that was found as the program ran, the [`crate::StackId`] of its start alone.
    #[prost(uint32, tag = "7")]
    pub site: u32,
    /// For such a one, the length of its code.
    #[prost(uint64, tag = "8")]
    pub size: u64,
}

/// The names of an event's values, in order.
#[derive(Clone, PartialEq, Message)]
pub struct ValueNames {
    /// Those of the entry or exit itself.
    #[prost(string, repeated, tag = "1")]
    pub values: Vec<String>,
    /// Those of each item.
    #[prost(string, repeated, tag = "2")]
    pub items: Vec<String>,
    /// The values that are the same in every call, and so are in no event.
    #[prost(btree_map = "string, sint64", tag = "3")]
    pub constants: BTreeMap<String, i64>,
    /// The names of those that are a [`crate::StackId`], or a ticket for one.
    #[prost(string, repeated, tag = "4")]
    pub stacks: Vec<String>,
}

/// What a value stands for, where that does not fit in a number or was found out later.
#[derive(Clone, PartialEq, Message)]
pub struct Ticket {
    /// Its id, which is never 0.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// A datatype's size in bytes, the number of a communicator's peers, a sum over them, or a [`crate::StackId`].
    #[prost(uint64, optional, tag = "2")]
    pub size: Option<u64>,
    /// A file's path, or any other text.
    #[prost(string, optional, tag = "3")]
    pub path: Option<String>,
    /// Whether it is MPI_COMM_WORLD.
    #[prost(bool, tag = "4")]
    pub is_world: bool,
    /// For another communicator, each peer's rank in MPI_COMM_WORLD, or a negative number.
    #[prost(sint32, repeated, tag = "5")]
    pub world_ranks: Vec<i32>,
    /// The context id that a communicator's messages carry. Its duplicates have others, but
    /// communicators with no member in common may share one, and it is used again after a free.
    #[prost(uint64, optional, tag = "6")]
    pub context: Option<u64>,
    /// The context id that its receives match. Only MPICH's intercommunicators have two that differ.
    #[prost(uint64, optional, tag = "7")]
    pub receive_context: Option<u64>,
    /// The size of its local group.
    #[prost(uint32, optional, tag = "8")]
    pub local_size: Option<u32>,
    /// Whether it is an intercommunicator. This is known if `local_size` is.
    #[prost(bool, tag = "9")]
    pub is_inter: bool,
    /// If it has a topology, the number of neighbours that this rank sends to, MPI_PROC_NULL left out.
    #[prost(uint32, optional, tag = "10")]
    pub neighbours: Option<u32>,
}
