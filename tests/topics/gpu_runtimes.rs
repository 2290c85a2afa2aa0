//! AMD's and NVIDIA's real libraries. With no GPU their calls fail, but symbols, arguments and results are real.

use std::process::Command;

use bprof_harness::{Running, View, build, frame_names, package, text};
use serde_json::Value;

use crate::{assert_contains, profile};

fn hip_program(flags: &str) -> String {
    build("hip_calls", &format!("hipcc -O2 -std=c++17 --offload-arch=gfx906 {flags} hip_calls.cpp"))
}

/// The rows of one kind, sorted, each as the values of `keys`.
fn rows(gpu: &View, kind: &str, keys: &str) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let line =
        |row: &Value| keys.split(' ').map(|key| cell(&row[key])).collect::<Vec<_>>().join(" ");
    let mut lines: Vec<_> = gpu.rows.iter().filter(|row| row["kind"] == kind).map(line).collect();
    lines.sort();
    lines
}

/// Each call that the program printed has a row with the error that it printed, and none reached a device.
fn assert_failed_as_printed(gpu: &View, printed: &str) {
    let calls = printed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(name, _)| *name != "named");
    for (name, error) in calls {
        let is_it = |row: &&Value| text(row, "call").split('(').next() == Some(name);
        let row = gpu.rows.iter().find(is_it).unwrap_or_else(|| panic!("no {name}\n{}", gpu.notes));
        assert_eq!(row["errors"].to_string(), format!("[{error}]"), "{name}");
        assert_eq!((&row["failed"], &row["device_s"]), (&row["count"], &Value::Null), "{name}");
        assert!(row["requested_bytes"].is_null() || row["bytes"] == 0, "{row}");
    }
}

fn check_hip(program: &mut Command, version: &str) {
    let (profile, mut target) = (profile(), Running::start(program));
    target.wait_for("ready");
    let mut profiler = profile.attach("", target.pid());
    let printed = target.finish().succeeded().stdout;
    profiler.finish().succeeded();
    assert_contains(
        &profile.report("--view libraries").stdout,
        &[&format!("libamdhip64.so.{version}")],
    );

    let gpu = profile.view("gpu");
    assert_failed_as_printed(&gpu, &printed);
    assert_contains(&printed, &["named _Z6loadedPf"]);
    let kernels = [
        "exchange() 1 [15,1,1] [16,1,1] 17",
        "exchange() 1 [18,1,1] [19,1,1] 20",
        "exchange() 1 [9,1,1] [10,1,1] 11",
        "hipGraphLaunch 1 null null null",
        "loaded(float*) 1 [1,2,3] [4,5,6] 7",
        "loaded(float*) 1 [16,2,1] [64,4,1] 0",
        "reduce(float*) 1 [12,1,1] [13,1,1] 14",
        "reduce(float*) 1 [7,1,1] [8,1,1] 0",
        "solver::axpy<double>(double*, int) 3 [100,2,3] [256,4,1] 1024",
    ];
    assert_eq!(rows(&gpu, "kernel", "name count grid block shared_bytes"), kernels);
    let copies = [
        "hipMemcpy 1001 host to device",
        "hipMemcpy2DAsync 150 device to device",
        "hipMemcpy3D 6000 device to device",
        "hipMemcpyAsync 1002 device to host",
        "hipMemcpyDtoH 1003 device to host",
        "hipMemset3D 24 memset",
        "hipMemsetD32 100 memset",
    ];
    assert_eq!(rows(&gpu, "copy", "name requested_bytes direction"), copies);
    assert_eq!(
        rows(&gpu, "sync", "name"),
        ["hipDeviceSynchronize", "hipEventSynchronize", "hipStreamSynchronize"]
    );
    assert_eq!(gpu.row("name", "hipMalloc")["requested_bytes"], 1 << 20);
    let launched = frame_names(gpu.row("call", "hipLaunchKernel"));
    assert!(launched.ends_with(&["main", "launches()", "hipLaunchKernel"]), "{launched:?}");
    assert_contains(&gpu.notes, &["no GPU counters"]);
    assert!(profile.view("gpu-work").rows.is_empty());
}

#[test]
fn rocm_5_after_a_late_attach() {
    check_hip(&mut Command::new(hip_program("")), "5");
}

#[test]
fn rocm_6_after_a_late_attach() {
    // Debian's hipcc links against version 5, whose symbols version 6 still has.
    let (libraries, links) = (package("rocm/lib"), profile());
    std::os::unix::fs::symlink(
        format!("{libraries}/libamdhip64.so.6"),
        links.scratch().join("libamdhip64.so.5"),
    )
    .unwrap();
    let path = format!("{}:{libraries}", links.scratch().display());
    check_hip(Command::new(hip_program("")).env("LD_LIBRARY_PATH", path), "6");
}

#[test]
fn a_stripped_programs_kernels_are_named_as_they_are_registered() {
    let profile = profile();
    profile.launch("", &[hip_program("-s")]);
    assert_eq!(
        profile.view("gpu").row("call", "hipLaunchKernel")["name"],
        "solver::axpy<double>(double*, int)"
    );
}

#[test]
fn cuda_with_a_shared_and_a_static_runtime() {
    let folders = ["cuda/cuda-compat", "wheels/nvidia/nvtx/lib", "wheels/nvidia/cuda_runtime/lib"]
        .map(package);
    let libraries = folders.map(|folder| format!("-L{folder} -Wl,-rpath,{folder}")).join(" ");
    let headers = package("wheels/nvidia/nvtx/include");
    for runtime in
        ["-l:libcudart.so.12".into(), package("cuda/targets/x86_64-linux/lib/libcudart_static.a")]
    {
        let program = build(
            "cuda_calls",
            &format!(
                "g++ -O2 -I{headers} cuda_calls.cpp {libraries} {runtime} -lcuda -l:libnvToolsExt.so.1"
            ),
        );
        let profile = profile();
        let printed = profile.launch("", &[program]).stdout;
        let gpu = profile.view("gpu");
        assert_failed_as_printed(&gpu, &printed);
        let kernels = [
            "kernel 0x10 1 [1,2,3] [4,5,6] 7",
            "kernel 0x20 1 [12,1,1] [13,1,1] 14",
            "reduce(float*) 1 [12,1,1] [13,1,1] 14",
            "reduce(float*) 1 [7,1,1] [8,1,1] 0",
            "solver::axpy<double>(double*, int) 3 [100,2,3] [256,4,1] 1024",
        ];
        assert_eq!(rows(&gpu, "kernel", "name count grid block shared_bytes"), kernels);
        let copies = [
            "cuMemcpyBatchAsync_v2 123 null",
            "cuMemcpyHtoDAsync_v2 1002 host to device",
            "cuMemsetD16_v2 50 memset",
            "cudaMemcpy 1001 host to device",
            "cudaMemcpy3DPeer 6000 device to device",
            "cudaMemcpyToArray 1003 host to device",
            "cudaMemset2DAsync 150 memset",
        ];
        assert_eq!(rows(&gpu, "copy", "name requested_bytes direction"), copies);
        let tree = profile.view("tree");
        let depths = ["launches", "cudaLaunchKernel", "cudaMemcpy", "copies", "whole run"]
            .map(|name| &tree.row("name", name)["depth"]);
        assert_eq!(depths, [1, 2, 2, 1, 1]);
    }
}

#[test]
fn the_real_hsa_runtime_has_the_functions_that_give_times() {
    let (profile, set) = (profile(), bprof_harness::repository().join("probes/hsa.toml"));
    for library in [
        "/usr/lib/x86_64-linux-gnu/libhsa-runtime64.so.1".into(),
        package("rocm/lib/libhsa-runtime64.so.1"),
    ] {
        let listed = bprof_harness::run(
            profile.command().args(["probes", "/bin/true", &library, "--probes"]).arg(&set),
        );
        assert_contains(
            &listed.succeeded().stdout,
            &["hsa_amd_profiling_get_dispatch_time", "hsa_amd_profiling_get_async_copy_time"],
        );
    }
}
