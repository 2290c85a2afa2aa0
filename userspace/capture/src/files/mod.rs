//! The files that the selected processes map: opening them, their rules, and their names.

mod address_space;
mod debug_file;
mod modules;
mod moved_code;
mod naming;
mod owner;
mod unwinder;

pub(crate) use address_space::AddressSpace;
pub(crate) use modules::{Module, Modules};
pub(crate) use naming::name_locations;
pub(crate) use unwinder::{CopiedStack, Destination, Unwinding, run_unwinder};
