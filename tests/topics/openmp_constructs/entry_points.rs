//! Each function that an installed runtime exports is either probed or listed here.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use bprof_harness::{package, run};

use super::{LIBOMP, libiomp5};
use crate::profile;

/// The functions that get no probe, and why. A name that ends in `*` stands for all that begin so,
/// and each also stands for its Fortran forms.
const LEFT_ALONE: [(&str, &str); 8] = [
    (
        "They release, signal or tidy up, and do not wait.",
        "GOMP_atomic_end GOMP_critical_end GOMP_critical_name_end GOMP_ordered_end GOMP_doacross_post
         GOMP_doacross_ull_post GOMP_taskgroup_reduction_unregister __kmpc_atomic_end __kmpc_end_critical
         __kmpc_end_ordered __kmpc_end_barrier_master __kmpc_end_reduce_nowait __kmpc_doacross_post
         __kmpc_doacross_fini __kmpc_dispatch_deinit __kmpc_unset_lock __kmpc_unset_nest_lock __kmpc_flush
         __kmpc_proxy_task_completed __kmpc_proxy_task_completed_ooo omp_unset_lock omp_unset_nest_lock
         omp_fulfill_event",
    ),
    (
        "They prepare or continue a construct that another call counts.",
        "GOMP_sections_next GOMP_taskgroup_start GOMP_taskgroup_reduction_register GOMP_task_reduction_remap
         GOMP_target_map_indirect_ptr __kmpc_next_section __kmpc_taskgroup __kmpc_omp_task_alloc
         __kmpc_omp_target_task_alloc __kmpc_omp_reg_task_with_affinity __kmpc_task_allow_completion_event
         __kmpc_task_reduction_init __kmpc_task_reduction_get_th_data __kmpc_taskred_init __kmpc_push_*
         __kmpc_pop_num_threads __kmpc_set_thread_limit __kmpc_ok_to_fork __kmpc_calc_original_ivs_rectang
         __kmpc_process_loop_nest_rectang __kmpc_threadprivate*",
    ),
    (
        "They set or test a flag. The barrier that follows is probed.",
        "GOMP_cancel GOMP_cancellation_point __kmpc_cancel __kmpc_cancellationpoint",
    ),
    (
        "They update up to 8 bytes without a lock, as other compilers do in line, or are libatomic's.",
        "__kmpc_atomic_fixed* __kmpc_atomic_float4_* __kmpc_atomic_float8_* __kmpc_atomic_cmplx4_*
         __kmpc_atomic_bool_* __kmpc_atomic_val_* __kmpc_atomic_1 __kmpc_atomic_2 __kmpc_atomic_4
         __kmpc_atomic_8 __kmpc___atomic_* __atomic_*",
    ),
    (
        "They read or change settings, or print.",
        "omp_get_* omp_in_* omp_is_initial_device omp_set_affinity_format omp_set_default_* omp_set_dynamic
         omp_set_max_active_levels omp_set_nested omp_set_num_teams omp_set_schedule
         omp_set_teams_thread_limit omp_capture_affinity omp_display_* omp_control_tool ompc_get_*
         ompc_capture_affinity ompc_display_affinity ompc_set_affinity_format ompc_set_dynamic
         ompc_set_max_active_levels ompc_set_nested ompc_set_schedule kmp_* kmpc_* GOMP_error GOMP_warning
         __kmpc_error __kmpc_get_* __kmpc_global_* __kmpc_bound_* __kmpc_in_parallel __kmpc_task_get_*
         __kmpc_omp_has_task_team __kmpc_omp_get_target_async_handle_ptr __kmpc_set_default_allocator",
    ),
    (
        "They allocate or copy memory, or create and destroy locks and the runtime.",
        "omp_alloc omp_aligned_* omp_calloc omp_realloc omp_free omp_init_* omp_destroy_* omp_target_*
         omp_pause_resource* GOMP_alloc GOMP_free GOMP_add_alloc GOMP_is_alloc GOMP_offload_* __kmpc_alloc
         __kmpc_aligned_alloc __kmpc_calloc __kmpc_realloc __kmpc_free __kmpc_init_* __kmpc_destroy_*
         __kmpc_begin __kmpc_end __kmpc_pause_resource",
    ),
    (
        "They are for the runtime itself, its plugins and tools. No compiler calls them.",
        "__kmp_* ___kmp_* __kmpc_invoke_task_func GOMP_PLUGIN_* ompt_*",
    ),
    ("They are OpenACC's.", "acc_* GOACC_*"),
];

fn is_left_alone(name: &str) -> bool {
    let name = name.strip_suffix("_8_").or(name.strip_suffix('_')).unwrap_or(name);
    let mut patterns = LEFT_ALONE.iter().flat_map(|(_, names)| names.split_whitespace());
    patterns.any(|it| it.strip_suffix('*').map_or(name == it, |start| name.starts_with(start)))
}

/// The names of the functions that a library exports, by address.
fn exports(library: &str) -> BTreeMap<String, Vec<String>> {
    let symbols =
        run(Command::new("nm").args(["-D", "--defined-only", library])).succeeded().stdout;
    let mut exports = BTreeMap::<_, Vec<_>>::new();
    for line in symbols.lines() {
        if let [address, "T" | "W" | "i", name, ..] = Vec::from_iter(line.split([' ', '@']))[..] {
            exports.entry(address.into()).or_default().push(name.into());
        }
    }
    exports
}

#[test]
fn each_exported_function_is_probed_or_left_alone_for_a_reason() {
    // conda-forge's libgomp, which comes with ROCm, is newer than Debian's.
    let libgomps =
        ["/usr/lib/x86_64-linux-gnu/libgomp.so.1".into(), package("rocm/lib/libgomp.so.1")];
    for library in libgomps.into_iter().chain([LIBOMP.into(), libiomp5()]) {
        let arguments = ["probes", "--probes", "openmp", "/bin/true", &library];
        let listing =
            run(profile().command().args(arguments).env("COLUMNS", "300")).succeeded().stdout;
        assert!(!listing.contains("not traceable"), "{listing}");
        let probed: BTreeSet<_> = listing.split_whitespace().collect();
        let (covered, others): (Vec<_>, Vec<_>) = exports(&library)
            .into_values()
            .partition(|aliases| aliases.iter().any(|name| probed.contains(name.as_str())));
        let unknown = Vec::from_iter(others.iter().flatten().filter(|name| !is_left_alone(name)));
        assert!(
            covered.len() > 90 && unknown.is_empty(),
            "{library}: {} probed, and not {unknown:?}",
            covered.len()
        );
    }
}
