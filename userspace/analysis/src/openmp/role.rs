//! The roles of `probes/openmp.toml`.

use super::Construct;
use super::regions::{is_in_runtime, site_of};
use crate::Run;

/// What a traced function is to OpenMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It runs a team. The team may start with a worksharing construct.
    Fork(Construct, Option<Construct>),
    /// The same, with arguments that are not documented, so that only its caller is known.
    OpaqueFork,
    RegionBody,
    /// It starts the workers and returns. The program then calls the body, and [`Self::ForkEnd`].
    ForkStart(Option<Construct>),
    ForkEnd,
    Serialized,
    SerializedEnd,
    /// It returns true once for each team of a league, which the calling thread runs in turn.
    NextTeam,
    /// The construct begins when the call returns.
    Begins(Construct),
    NextChunk,
    /// It ends the worksharing construct, perhaps with a barrier.
    Ends(Option<Construct>),
    /// The call is the construct.
    Is(Construct),
    /// It creates a task that the program itself runs, until it calls [`Self::UndeferredEnd`].
    Undeferred,
    UndeferredEnd,
    SetThreads,
    /// A body that is the runtime's own code, and no part of the program.
    RuntimesBody,
}

impl Role {
    /// The role of each function of a run.
    pub(super) fn of_each(run: &Run) -> Vec<Option<Self>> {
        let functions = run
            .nodes
            .iter()
            .flat_map(|node| node.functions.clone().map(move |function| (node, function)));
        let mut roles: Vec<_> = run.functions.iter().map(|it| Self::named(&it.role)).collect();
        for (node, function) in functions {
            if site_of(run, node, function).is_some_and(|body| is_in_runtime(run, body)) {
                roles[function] = Some(Self::RuntimesBody);
            }
        }
        roles
    }

    fn named(name: &str) -> Option<Self> {
        use Construct as C;
        Some(match name {
            "fork" => Self::Fork(C::Parallel, None),
            "fork_loop" => Self::Fork(C::Parallel, Some(C::DynamicLoop)),
            "fork_static_loop" => Self::Fork(C::Parallel, Some(C::StaticLoop)),
            "fork_sections" => Self::Fork(C::Parallel, Some(C::Sections)),
            "fork_teams" => Self::Fork(C::Teams, None),
            "opaque_fork" => Self::OpaqueFork,
            "region_body" => Self::RegionBody,
            "fork_start" => Self::ForkStart(None),
            "fork_start_loop" => Self::ForkStart(Some(C::DynamicLoop)),
            "fork_start_static_loop" => Self::ForkStart(Some(C::StaticLoop)),
            "fork_start_sections" => Self::ForkStart(Some(C::Sections)),
            "fork_end" => Self::ForkEnd,
            "serialized" => Self::Serialized,
            "serialized_end" => Self::SerializedEnd,
            "next_team" => Self::NextTeam,
            "teams" => Self::Is(C::Teams),
            "static_loop" => Self::Begins(C::StaticLoop),
            "dynamic_loop" => Self::Begins(C::DynamicLoop),
            "distribute" => Self::Begins(C::Distribute),
            "sections" => Self::Begins(C::Sections),
            "scope" => Self::Begins(C::Scope),
            "single" => Self::Begins(C::Single),
            "master" => Self::Begins(C::Master),
            "next_chunk" => Self::NextChunk,
            "work_end" => Self::Ends(None),
            "work_end_barrier" => Self::Ends(Some(C::ImplicitBarrier)),
            "work_end_wait" => Self::Ends(Some(C::OtherWait)),
            "barrier" => Self::Is(C::OtherBarrier),
            "reduction" => Self::Is(C::Reduction),
            "reduction_nowait" => Self::Is(C::ReductionNowait),
            "critical" => Self::Is(C::Critical),
            "ordered" => Self::Is(C::Ordered),
            "doacross" => Self::Is(C::Doacross),
            "atomic" => Self::Is(C::Atomic),
            "lock" => Self::Is(C::Lock),
            "test_lock" => Self::Is(C::TestLock),
            "task_create" => Self::Is(C::TaskCreate),
            "task_body" => Self::Is(C::Task),
            "undeferred_task" => Self::Undeferred,
            "undeferred_task_end" => Self::UndeferredEnd,
            "taskloop" => Self::Is(C::Taskloop),
            "taskwait" => Self::Is(C::Taskwait),
            "taskgroup" => Self::Is(C::Taskgroup),
            "taskyield" => Self::Is(C::Taskyield),
            "target" => Self::Is(C::Target),
            "target_data" => Self::Is(C::TargetData),
            "wait" => Self::Is(C::OtherWait),
            "set_threads" => Self::SetThreads,
            _ => return None,
        })
    }

    /// Whether work cannot be told from waiting without it.
    pub(super) fn is_needed_for_waits(self) -> bool {
        match self {
            Self::Fork(..)
            | Self::RegionBody
            | Self::ForkStart(_)
            | Self::ForkEnd
            | Self::Serialized
            | Self::SerializedEnd
            | Self::UndeferredEnd
            | Self::Ends(Some(_)) => true,
            Self::Is(construct) => construct.blocks() || construct == Construct::Task,
            _ => false,
        }
    }

    /// Whether the team that it starts is ended by another call.
    pub(super) fn opens_team(self) -> bool {
        matches!(self, Self::ForkStart(_) | Self::Serialized | Self::NextTeam)
    }
}
