//! Timelines on a STAND-IN runtime, which prints when its work ran. No GPU is involved.

use std::process::Command;

use bprof_harness::{NO_FILES, Profile, Running, frame_names, gpu_stand_in, number, run, text};
use serde_json::{Value, json};

use crate::{assert_contains, assert_near, count, profile};

/// The profiler and the stand-in each read two clocks one after the other, to get the wall-clock time.
const CLOCK_ERROR: f64 = 0.0005;

/// Each row of `gpu-work` in the order of launch, with its true start and end.
fn with_truth(profile: &Profile, printed: &str) -> Vec<(Value, f64, f64)> {
    let started = number(&profile.summary(), "started_unix_s");
    let mut rows = profile.view("gpu-work").rows;
    rows.sort_by(|a, b| number(a, "start_s").total_cmp(&number(b, "start_s")));
    let truths = printed.lines().filter_map(|line| line.strip_prefix("ran ")).map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        let row =
            rows.iter().position(|row| row["name"] == words[0]).map(|index| rows.remove(index));
        let time = |word: &str| word.parse::<f64>().unwrap() / 1e9 - started;
        (row.unwrap_or_else(|| panic!("no row for {line}")), time(words[1]), time(words[2]))
    });
    let truths: Vec<_> = truths.collect();
    assert_eq!(rows, [Value::Null; 0], "these never ran");
    for (row, start, end) in &truths {
        let is_within = number(row, "start_s") - CLOCK_ERROR <= *start
            && *end <= number(row, "end_s") + CLOCK_ERROR;
        assert!(is_within, "{start} to {end} is outside {row}");
    }
    truths
}

#[test]
fn every_estimate_contains_the_truth_and_ends_at_the_first_proof() {
    let profile = profile();
    let printed = profile.launch("", &[&gpu_stand_in(), "dependencies"]).stdout;
    let works = with_truth(&profile, &printed);
    assert_eq!(works.len(), 13);
    assert!(works.iter().all(|(row, ..)| row["timing"] == "estimated"));
    let work = |name: &str| &works.iter().find(|(row, ..)| row["name"] == name).unwrap().0;
    let end = |name: &str| number(work(name), "end_s");
    // Through an event, by a query, and by a copy on the default stream.
    assert_eq!([end("first"), end("second")], [end("dependent"); 2]);
    assert!(
        end("dependent") < end("beside") && end("polled") < number(work("unrelated"), "start_s")
    );
    assert_eq!(end("blocking"), end("hipMemcpy"));
    assert!(end("hipMemcpy") < end("unrelated") && end("unrelated") < end("elsewhere"));
    assert!(end("hipGraphLaunch") < end("unawaited"));
    assert_eq!(
        (&work("elsewhere")["device"], text(work("elsewhere"), "stream")),
        (&1.into(), "default stream")
    );
    assert_ne!(work("first")["stream"], work("dependent")["stream"]);
    assert!(frame_names(work("first")).ends_with(&[
        "main",
        "dependencies",
        "launch",
        "hipLaunchKernel"
    ]));

    let gpu = profile.view("gpu");
    let figures = |name| {
        json!(["count", "failed", "captured", "timing"].map(|key| &gpu.row("name", name)[key]))
    };
    assert_eq!(figures("captured"), json!([2, 0, 2, null]));
    assert_eq!(figures("refused"), json!([1, 1, 0, null]));
    assert_eq!(gpu.row("name", "hipStreamQuery")["failed"], 0);
    assert!(number(gpu.row("name", "beside"), "device_s") >= 0.150);
    assert_contains(
        &gpu.notes,
        &["estimated", "not durations", "No synchronization was seen for 1 "],
    );
    assert_contains(&profile.report("--view gpu").stdout, &["≤ estimated", "10×20×30"]);
}

#[test]
fn an_empty_copy_proves_nothing_and_a_free_proves_its_own_device_done() {
    let profile = profile();
    let printed = profile.launch(NO_FILES, &[&gpu_stand_in(), "proofs"]).stdout;
    let [(first, ..), (elsewhere, ..)] = &with_truth(&profile, &printed)[..] else { panic!() };
    assert!(number(first, "end_s") < number(elsewhere, "end_s"), "{first}");
    assert!(!profile.view("gpu").notes.contains("No synchronization"));
}

#[test]
fn only_copies_that_ran_have_bytes_and_rocm_7s_calls_have_theirs() {
    let profile = profile();
    let printed = profile.launch(NO_FILES, &[&gpu_stand_in(), "copies"]).stdout;
    let works = with_truth(&profile, &printed);
    assert!(works.iter().all(|(row, ..)| row["stream"] == works[0].0["stream"]));
    let gpu = profile.view("gpu");
    let sum = |key, name: &str| gpu.sum(key, |row| row["name"] == name);
    let keys = ["count", "failed", "captured", "bytes", "requested_bytes"];
    assert_eq!(keys.map(|key| sum(key, "hipMemcpyAsync")), [3.0, 1.0, 1.0, 1.0, 321.0]);
    let copies = [
        "hipMemcpyBatchAsync",
        "hipMemcpy3DBatchAsync",
        "hipMemcpy3DPeerAsync",
        "hipMemsetD2D16Async",
    ];
    assert_eq!(copies.map(|name| sum("bytes", name)), [123.0, 234.0, 6000.0, 150.0]);
    for kernel in ["first", "from_library"] {
        let shape = ["grid", "block", "shared_bytes"].map(|key| &gpu.row("name", kernel)[key]);
        assert_eq!(json!(shape), json!([[10, 20, 30], [64, 2, 1], 512]));
    }
}

#[test]
fn after_lost_calls_no_capture_stays_open_and_no_device_is_guessed() {
    let profile = profile();
    let flags = format!("{NO_FILES} --probes gpu --overhead off");
    let mut job = Running::start(&mut profile.launcher(&flags, &[&gpu_stand_in(), "flood"]));
    job.wait_for("ready");
    job.signal(libc::SIGSTOP);
    job.send("\n");
    job.wait_for("flooded");
    job.signal(libc::SIGCONT);
    let printed = job.finish().succeeded().stdout;
    assert!(number(&profile.summary(), "lost_events") > 0.0);
    let works = with_truth(&profile, &printed);
    let devices: Vec<_> = works.iter().map(|(row, ..)| [&row["name"], &row["device"]]).collect();
    assert_eq!(json!(devices), json!([["elsewhere", 0], ["first", 0], ["second", null]]));
}

#[test]
fn gpu_timing_gives_true_times_and_falls_back_when_a_record_is_missing() {
    let profile = profile();
    let printed = profile.launch("--gpu-timing", &[&gpu_stand_in(), "steps"]).stdout;
    for (row, start, end) in with_truth(&profile, &printed) {
        assert_eq!(row["timing"], "measured");
        assert_near(number(&row, "end_s") - number(&row, "start_s"), end - start, 1e-6);
    }
    assert_near(number(profile.view("gpu").row("name", "second"), "device_s"), 0.024, 1e-9);

    let profile = crate::profile();
    let printed = profile
        .launch("--gpu-timing", &["env", "STAND_IN_DROPS=beside", &gpu_stand_in(), "steps"])
        .stdout;
    for (row, ..) in with_truth(&profile, &printed) {
        assert_eq!(row["timing"], if row["name"] == "beside" { "estimated" } else { "measured" });
    }
    assert_contains(&profile.view("gpu").notes, &["did not match 3 of 12"]);
    let attached = run(profile.command().args(["--gpu-timing", "-p", "1"]));
    assert_eq!(attached.status.code(), Some(2));
}

#[test]
fn ranges_are_nodes_of_the_tree_and_allocations_have_a_peak() {
    let profile = profile();
    profile.launch("--probes gpu", &[&gpu_stand_in(), "steps"]);
    let tree = profile.view("tree");
    let place = |name| json!(["depth", "count", "partial"].map(|key| &tree.row("name", name)[key]));
    assert_eq!(
        ["whole run", "step", "solve", "hipLaunchKernel", "hipStreamSynchronize"].map(place),
        [[1, 1, 0], [1, 3, 0], [2, 3, 0], [3, 9, 0], [2, 6, 0]].map(|row| json!(row))
    );
    assert!(number(tree.row("name", "step"), "min_s") >= 0.014);
    assert_eq!(profile.view("gpu").row("name", "hipMalloc")["peak_bytes"], 3030);
}

#[test]
fn a_late_attach_names_kernels_and_knows_the_only_device() {
    for (visible, device) in [("3", json!(0)), ("2,3", Value::Null)] {
        let profile = profile();
        let mut target = Running::start(
            Command::new(gpu_stand_in()).arg("late").env("ROCR_VISIBLE_DEVICES", visible),
        );
        target.wait_for("ready");
        let mut profiler = profile.attach("", target.pid());
        let printed = target
            .finish()
            .succeeded()
            .stdout
            .replace("_Z6loadedIdEvPT_", "loaded<double>(double*)");
        profiler.finish().succeeded();
        let works = with_truth(&profile, &printed);
        assert_eq!(works.iter().map(|(row, ..)| &row["device"]).collect::<Vec<_>>(), [&device; 2]);
        assert!(!profile.view("gpu").notes.contains("No synchronization"));
    }
}

#[test]
fn launches_from_stacks_that_look_alike_each_have_their_own() {
    let profile = profile();
    profile.launch("", &[&gpu_stand_in(), "callers"]);
    let works = profile.view("gpu-work").rows;
    assert_eq!(works.len(), 100);
    for row in &works {
        let caller = if row["name"] == "first" { "from_left" } else { "from_right" };
        assert!(
            frame_names(row).ends_with(&["main", caller, "launch", "hipLaunchKernel"]),
            "{row}"
        );
    }
}

#[test]
fn a_storm_of_launches_is_shed() {
    let profile = profile();
    profile.launch("", &[&gpu_stand_in(), "storm"]);
    assert_eq!(profile.summary()["shed_probes"], json!(["hipLaunchKernel"]));
    assert_eq!(count(&profile.view("tree"), "hipMemcpyAsync"), 1.0);
    assert_contains(&profile.view("gpu").notes, &["hipLaunchKernel was shed"]);
}

/// The files are a STAND-IN for amdgpu's, in a mount namespace of the test's own.
#[test]
fn counters_come_from_sysfs_in_their_units() {
    let script = r#"mount -t tmpfs none /sys/class && mkdir -p /sys/class/0000:c1:00.0/hwmon/hwmon3 /sys/class/drm/card1 /sys/class/drm/card1-DP-1 &&
        (cd /sys/class/0000:c1:00.0 && ln -s "$PWD" ../drm/card1/device && echo 87 > gpu_busy_percent && echo 1048576 > mem_info_vram_used &&
        echo 215000000 > hwmon/hwmon3/power1_input && echo 61500 > hwmon/hwmon3/temp2_input) && exec "$@""#;
    let job = r#"mkdir -p /sys/class/kfd/kfd/proc/$$ && echo 4096 > /sys/class/kfd/kfd/proc/$$/vram_53902 && exec "$0" dependencies"#;
    let profile = profile();
    let launcher = profile.launcher("", &["sh", "-c", job, &gpu_stand_in()]);
    let mut private = Command::new("unshare");
    private
        .args(["-m", "sh", "-c", script, "sh"])
        .arg(launcher.get_program())
        .args(launcher.get_args());
    run(private.env_remove("SUDO_UID")).succeeded();
    let counters = profile.view("counters");
    let on_devices = counters.rows.iter().filter(|row| !row["device"].is_null());
    let lines = on_devices.map(|row| {
        format!(
            "{} {} {:.1} {}",
            text(row, "device"),
            text(row, "name"),
            number(row, "max"),
            text(row, "unit")
        )
    });
    let expected = [
        "card1 0000:c1:00.0 gpu_busy 87.0 %",
        "card1 0000:c1:00.0 gpu_memory 1048576.0 B",
        "card1 0000:c1:00.0 gpu_power 215.0 W",
        "card1 0000:c1:00.0 gpu_temperature 61.5 °C",
        "kfd 53902 gpu_memory 4096.0 B",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
}
