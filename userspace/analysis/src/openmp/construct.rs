//! The constructs that OpenMP's calls stand for.

use crate::calls::Values;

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
    Scope,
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
    /// The wait for an earlier iteration, with `depend(sink)` or `doacross(sink)`.
    Doacross,
    Atomic,
    Lock,
    TestLock,
    TaskCreate,
    /// An untied task hands itself back to the runtime, which will run its next part.
    TaskResume,
    Task,
    Taskloop,
    Taskwait,
    Taskgroup,
    Taskyield,
    Target,
    TargetData,
    /// A wait within another construct, as for its turn at the end of an ordered iteration.
    OtherWait,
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
            Self::Scope => "ompt_work_scope",
            Self::Single => "ompt_work_single_executor",
            Self::SingleOther => "ompt_work_single_other",
            Self::Master => "ompt_master",
            Self::ExplicitBarrier => "ompt_sync_region_barrier_explicit",
            Self::ImplicitBarrier | Self::Join => "ompt_sync_region_barrier_implicit",
            Self::OtherBarrier => "ompt_sync_region_barrier_implementation",
            Self::Reduction | Self::ReductionNowait => "ompt_sync_region_reduction",
            Self::Critical => "ompt_mutex_critical",
            Self::Ordered => "ompt_mutex_ordered",
            Self::Doacross => "ompt_dependence_sink",
            Self::Atomic => "ompt_mutex_atomic",
            Self::Lock => "ompt_mutex_lock",
            Self::TestLock => "ompt_mutex_test_lock",
            Self::TaskCreate => "ompt_task_create",
            Self::Task => "ompt_explicit_task",
            Self::Taskloop => "ompt_work_taskloop",
            Self::Taskwait => "ompt_sync_region_taskwait",
            Self::Taskgroup => "ompt_sync_region_taskgroup",
            Self::Taskyield => "ompt_taskyield",
            Self::Target => "ompt_target",
            Self::TargetData => "ompt_target_data",
            Self::TaskResume
            | Self::OtherWait
            | Self::StaticScheduling
            | Self::DynamicScheduling => return None,
        })
    }

    /// Whether a thread that is in it, and in no task within it, is not running the program's code.
    pub(super) fn is_wait(self) -> bool {
        !self.is_worksharing()
            && !matches!(
                self,
                Self::Parallel
                    | Self::NestedParallel
                    | Self::Teams
                    | Self::ImplicitTask
                    | Self::Task
            )
    }

    /// Whether it is there to wait for other threads or tasks.
    pub(super) fn blocks(self) -> bool {
        Self::BARRIERS.contains(&self)
            || matches!(
                self,
                Self::Reduction
                    | Self::ReductionNowait
                    | Self::Critical
                    | Self::Ordered
                    | Self::Doacross
                    | Self::OtherWait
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
                | Self::Scope
                | Self::Single
                | Self::Master
        )
    }

    /// What the arguments of its call make of it.
    pub(super) fn refined(self, values: &Values<'_>) -> Self {
        // The flags of a `__kmpc_` call's source location.
        const EXPLICIT_BARRIER: i64 = 0x20;
        const IMPLICIT_BARRIER: i64 = 0x40;
        const SECTIONS: i64 = 0x400;
        const DISTRIBUTE: i64 = 0x800;
        // The low byte of a schedule leaves out its modifiers. libomp's are with and without a
        // chunk size and `ordered`.
        const GOMP_STATIC: [i64; 1] = [1];
        const KMP_STATIC: [i64; 4] = [33, 34, 65, 66];
        const GOMP_TARGET_NOWAIT: i64 = 1;
        let is_set = |name, bits| values.number(name).is_some_and(|value| value & bits != 0);
        let has = |flag| is_set("flags", flag);
        let is_among = |name, kinds: &[i64]| {
            values.number(name).is_some_and(|schedule| kinds.contains(&(schedule & 0xff)))
        };
        match self {
            Self::OtherBarrier if has(EXPLICIT_BARRIER) => Self::ExplicitBarrier,
            Self::OtherBarrier if has(IMPLICIT_BARRIER) => Self::ImplicitBarrier,
            Self::StaticLoop if has(SECTIONS) => Self::Sections,
            Self::StaticLoop if has(DISTRIBUTE) => Self::Distribute,
            Self::DynamicLoop
                if is_among("gomp_schedule", &GOMP_STATIC)
                    || is_among("kmp_schedule", &KMP_STATIC) =>
            {
                Self::StaticLoop
            }
            Self::TaskCreate if is_set("part", -1) => Self::TaskResume,
            Self::Target if is_set("target_flags", GOMP_TARGET_NOWAIT) => Self::TaskCreate,
            other => other,
        }
    }
}
