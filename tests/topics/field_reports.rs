//! Faults that users have reported of other tracers, each named by its GitHub issue.
//!
//! The rest are tested with their topic:
//!
//! | Report | Test |
//! |---|---|
//! | User-level threads, coroutines, longjmp (brpc 2486, uftrace 1848) | `harmless::swapcontext`, `harmless::longjmp*` |
//! | Exceptions (uftrace 285), seccomp (systemd 34615) | `harmless::exceptions`, `harmless::seccomp_filter` |
//! | Other threads' events (datadog-agent 50718), descriptors (memstrack 16) | `faults::the_target_has_2000_threads*` |
//! | One thread sampled (ebpf-bolt 3) | `selection::an_attach_covers*` |
//! | IFUNCs (lmp 515), `dlopen` (uftrace 1312) | `functions::a_pattern_matches*`, `functions::the_first_call*` |
//! | pthread's move to libc (bpftrace 2611) | `libc_sets::locks_and_memory*` |
//! | Fortran's bindings (ompi 3954, mpich 7479, omnitrace 426) | `mpi_calls::each_fortran_binding*` |
//! | `-p` ignored (bpftrace 2817) | `harmless::a_bystander*` |
//! | overlayfs (bcc 2715), deleted files (blazesym 121) | `faults::the_binary_is_gone*` |
//! | Exited processes (bpftrace 5215) | `selection::short_lived*` |
//! | Pid namespaces (bpftrace 4813), no main thread (opentelemetry-ebpf-profiler 376) | `faults::a_pid*`, `faults::the_target_has_lost*` |
//! | Capabilities (opentelemetry-ebpf-instrumentation 3490), lockdown (bpftrace 853) | `agent::each_job*`, `errors::lockdown*` |
//! | Gaps in CPU numbers (bcc 893) | `whole_node::all_covers*` |
//! | Huge traces, open slices, a file for each rank (omnitrace 434, 311, 43) | `perfetto::*` |
//! | Endless post-processing (omnitrace 172) | the benchmarks `export` and `finish` |

use std::process::Command;

use bprof_harness::{build, number, repository, run};

use super::faults::{Watched, assert_is_whole, mishap};
use crate::{assert_contains, assert_near, count, profile};

/// bcc 1320.
#[test]
fn a_go_program_whose_stack_moves_is_unharmed() {
    let profile = profile();
    let mut go = Command::new("go");
    go.args(["build", "-o", "growing"]).arg(repository().join("tests/workloads/growing.go"));
    run(go.current_dir(profile.scratch()).env("GOCACHE", profile.scratch().join("cache")))
        .succeeded();
    assert_eq!(
        profile.launch("--overhead off --function growing:main.descend", &["./growing"]).stdout,
        "2001000\n"
    );
    assert!(count(&profile.view("tree"), "main.descend") >= 2001.0);
}

/// GOTCHA 102. The old version calls the new one.
#[test]
fn both_versions_of_a_symbol_are_traced_and_each_works_as_before() {
    let mut target = mishap("versions");
    let watched =
        Watched::attach("--probes none --function libc:pthread_cond_timedwait", target.pid());
    assert_eq!(target.finish().stdout, format!("ready\n{0}\n{0}\n", libc::ETIMEDOUT));
    let tree = watched.finish(target).view("tree");
    assert!(count(&tree, "pthread_cond_timedwait") >= 2.0, "{tree:?}");
}

/// opentelemetry-ebpf-instrumentation 2848.
#[test]
fn two_files_with_one_inode_number_are_told_apart() {
    let profile = profile();
    let [first, second] = ["first_plugin", "second_plugin"].map(|name| {
        build(
            &format!("{name}.so"),
            &format!("gcc -O2 -shared -fPIC -DNAME={name} -DFRAME_BYTES=200 plugin.c"),
        )
    });
    let script = format!(
        "mkdir a b; mount -t tmpfs none a; mount -t tmpfs none b; cp {first} a/x.so; cp {second} \
         b/x.so
         truncate -s 64k ?/x.so; touch -d @1 ?/x.so; stat -c %i ?/x.so | uniq | wc -l; exec {} \
         plugins a/x.so b/x.so",
        crate::family()
    );
    assert!(
        profile
            .launch("-F 499", &["unshare", "--mount", "sh", "-ec", &script])
            .stdout
            .starts_with("1\n")
    );
    let functions = profile.view("functions");
    assert_near(number(functions.row("name", "first_plugin"), "time_s"), 0.15, 0.07);
    assert_near(number(functions.row("name", "second_plugin"), "time_s"), 0.45, 0.15);
}

/// libbpf 870, opentelemetry-ebpf-instrumentation 3418.
#[test]
fn thousands_of_probes_come_and_go() {
    let (profile, mut target) = (profile(), mishap("plain"));
    let listed = run(profile.command().args([
        "probes",
        "--probes",
        "none",
        "--function",
        "libc:*",
        "-p",
        &target.pid().to_string(),
    ]))
    .succeeded();
    assert!(listed.stdout.lines().count() > 1500);
    let mut profiler = profile.attach("--probes none --function libc:*", target.pid());
    profiler.signal(libc::SIGINT);
    assert_contains(&profiler.finish().succeeded().stderr, &["0 events lost"]);
    target.finish().succeeded();
}

/// samply 25, parca-agent 1031.
#[test]
fn no_locked_memory_is_needed() {
    let target = mishap("plain");
    let script = "ulimit -l 0 && exec setpriv --bounding-set -ipc_lock,-sys_resource \"$@\"";
    assert_is_whole(
        &Watched::attach_by(script, "--function mishaps:traced", target.pid()).finish(target),
    );
}
