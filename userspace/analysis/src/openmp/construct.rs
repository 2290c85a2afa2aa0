//! The roles of `probes/openmp.toml`, and the constructs that they stand for.

/// What a traced function is to OpenMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It runs a team. The team may start with a worksharing construct.
    Fork(Construct, Option<Construct>),
    RegionBody,
    Serialized,
    SerializedEnd,
    /// The construct begins when the call returns.
    Begins(Construct),
    NextChunk,
    /// It ends the worksharing construct, perhaps with a barrier.
    Ends(Option<Construct>),
    /// The call is the construct.
    Is(Construct),
    SetThreads,
}

impl Role {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Construct as C;
        Some(match name {
            "fork" => Self::Fork(C::Parallel, None),
            "fork_loop" => Self::Fork(C::Parallel, Some(C::DynamicLoop)),
            "fork_sections" => Self::Fork(C::Parallel, Some(C::Sections)),
            "fork_teams" => Self::Fork(C::Teams, None),
            "region_body" => Self::RegionBody,
            "serialized" => Self::Serialized,
            "serialized_end" => Self::SerializedEnd,
            "static_loop" => Self::Begins(C::StaticLoop),
            "dynamic_loop" => Self::Begins(C::DynamicLoop),
            "sections" => Self::Begins(C::Sections),
            "single" => Self::Begins(C::Single),
            "master" => Self::Begins(C::Master),
            "next_chunk" => Self::NextChunk,
            "work_end" => Self::Ends(None),
            "work_end_barrier" => Self::Ends(Some(C::ImplicitBarrier)),
            "barrier" => Self::Is(C::OtherBarrier),
            "reduction" => Self::Is(C::Reduction),
            "reduction_nowait" => Self::Is(C::ReductionNowait),
            "critical" => Self::Is(C::Critical),
            "ordered" => Self::Is(C::Ordered),
            "atomic" => Self::Is(C::Atomic),
            "lock" => Self::Is(C::Lock),
            "test_lock" => Self::Is(C::TestLock),
            "task_create" => Self::Is(C::TaskCreate),
            "task_body" => Self::Is(C::Task),
            "taskloop" => Self::Is(C::Taskloop),
            "taskwait" => Self::Is(C::Taskwait),
            "taskgroup" => Self::Is(C::Taskgroup),
            "taskyield" => Self::Is(C::Taskyield),
            "set_threads" => Self::SetThreads,
            _ => return None,
        })
    }

    /// Whether work cannot be told from waiting without it.
    pub(crate) fn is_needed_for_waits(self) -> bool {
        match self {
            Self::Fork(..)
            | Self::RegionBody
            | Self::Serialized
            | Self::SerializedEnd
            | Self::Ends(Some(_)) => true,
            Self::Is(construct) => construct.is_wait() || construct == Construct::Task,
            _ => false,
        }
    }
}

/// Something that a thread spends time in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Construct {
    Parallel,
    NestedParallel,
    Teams,
    ImplicitTask,
    StaticLoop,
    DynamicLoop,
    Distribute,
    Sections,
    Single,
    SingleOther,
    Master,
    ExplicitBarrier,
    ImplicitBarrier,
    /// The barrier that ends a region.
    Join,
    /// One that the runtime adds, or whose kind its entry point does not tell.
    OtherBarrier,
    Reduction,
    ReductionNowait,
    Critical,
    Ordered,
    Atomic,
    Lock,
    TestLock,
    TaskCreate,
    Task,
    Taskloop,
    Taskwait,
    Taskgroup,
    Taskyield,
    StaticScheduling,
    DynamicScheduling,
}

impl Construct {
    pub(crate) const BARRIERS: [Self; 4] =
        [Self::ExplicitBarrier, Self::ImplicitBarrier, Self::Join, Self::OtherBarrier];

    /// Its name in the call tree, after OMPT's events, if it has a node there.
    pub(super) fn label(self) -> Option<&'static str> {
        Some(match self {
            Self::Parallel | Self::NestedParallel => "ompt_parallel",
            Self::Teams => "ompt_teams",
            Self::ImplicitTask => "ompt_implicit_task",
            Self::StaticLoop | Self::DynamicLoop => "ompt_work_loop",
            Self::Distribute => "ompt_work_distribute",
            Self::Sections => "ompt_work_sections",
            Self::Single => "ompt_work_single_executor",
            Self::SingleOther => "ompt_work_single_other",
            Self::Master => "ompt_master",
            Self::ExplicitBarrier => "ompt_sync_region_barrier_explicit",
            Self::ImplicitBarrier | Self::Join => "ompt_sync_region_barrier_implicit",
            Self::OtherBarrier => "ompt_sync_region_barrier_implementation",
            Self::Reduction | Self::ReductionNowait => "ompt_sync_region_reduction",
            Self::Critical => "ompt_mutex_critical",
            Self::Ordered => "ompt_mutex_ordered",
            Self::Atomic => "ompt_mutex_atomic",
            Self::Lock => "ompt_mutex_lock",
            Self::TestLock => "ompt_mutex_test_lock",
            Self::TaskCreate => "ompt_task_create",
            Self::Task => "ompt_explicit_task",
            Self::Taskloop => "ompt_work_taskloop",
            Self::Taskwait => "ompt_sync_region_taskwait",
            Self::Taskgroup => "ompt_sync_region_taskgroup",
            Self::Taskyield => "ompt_taskyield",
            Self::StaticScheduling | Self::DynamicScheduling => return None,
        })
    }

    /// Whether a thread that is in it, and in no task within it, is waiting.
    pub(super) fn is_wait(self) -> bool {
        Self::BARRIERS.contains(&self)
            || matches!(
                self,
                Self::Reduction
                    | Self::ReductionNowait
                    | Self::Critical
                    | Self::Ordered
                    | Self::Atomic
                    | Self::Lock
                    | Self::Taskloop
                    | Self::Taskwait
                    | Self::Taskgroup
            )
    }

    pub(super) fn is_worksharing(self) -> bool {
        matches!(
            self,
            Self::StaticLoop
                | Self::DynamicLoop
                | Self::Distribute
                | Self::Sections
                | Self::Single
                | Self::Master
        )
    }

    /// What the flags of a `__kmpc_` call's source location make of it.
    pub(super) fn refined(self, flags: Option<i64>) -> Self {
        const EXPLICIT_BARRIER: i64 = 0x20;
        const IMPLICIT_BARRIER: i64 = 0x40;
        const SECTIONS: i64 = 0x400;
        const DISTRIBUTE: i64 = 0x800;
        let has = |flag| flags.is_some_and(|flags| flags & flag != 0);
        match self {
            Self::OtherBarrier if has(EXPLICIT_BARRIER) => Self::ExplicitBarrier,
            Self::OtherBarrier if has(IMPLICIT_BARRIER) => Self::ImplicitBarrier,
            Self::StaticLoop if has(SECTIONS) => Self::Sections,
            Self::StaticLoop if has(DISTRIBUTE) => Self::Distribute,
            other => other,
        }
    }
}
