//! Starting a command as the user who asked, and following it from its first instruction.

mod command;
mod follow;
mod invoker;
mod ptracer;

pub use command::Launch;
pub(crate) use follow::{Following, Pause, run_follower};
pub use invoker::Invoker;
