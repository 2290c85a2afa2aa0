//! `report.html`, in real Chromium. Each visit also checks that the page logs nothing and requests nothing.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bprof_harness::{
    Mpi, Profile, Synthetic, browse, build, gpu_stand_in, number, package, repository, run, text,
};
use serde_json::{Value, json};

use crate::{assert_contains, assert_near, faults, profile};

fn page(profile: &Profile) -> PathBuf {
    profile.folder().join("report.html")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The cells under a heading.
#[track_caller]
fn column<'a>(table: &'a Value, heading: &str) -> Vec<&'a str> {
    let index = list(&table[0])
        .iter()
        .position(|cell| cell == heading)
        .unwrap_or_else(|| panic!("no {heading} in {}", table[0]));
    list(table)[1..].iter().map(|row| row[index].as_str().unwrap()).collect()
}

fn sections(tour: &Value) -> Vec<&str> {
    tour.as_object().unwrap().keys().map(String::as_str).collect()
}

/// The one frame of a flame graph with this function.
#[track_caller]
fn frame<'a>(frames: &'a Value, name: &str) -> &'a Value {
    list(frames)
        .iter()
        .find(|frame| text(frame, "title").contains(&format!(": {name} ")))
        .unwrap_or_else(|| panic!("no {name} in {frames}"))
}

#[test]
fn an_mpi_run_has_its_sections_and_the_rows_of_the_other_formats() {
    let profile = profile();
    profile.launch("", &Mpi::Mpich.command(2, &[&faults(), "mpi-ranks", "planted"]));
    let tour = browse(&page(&profile), &["tour"]);
    assert!(
        sections(&tour).starts_with(&[
            "Overview",
            "Categories",
            "Flame graph",
            "Functions",
            "Call tree",
            "MPI"
        ]) && tour["GPU"].is_null()
    );
    assert_contains(
        text(&tour["Overview"], "text"),
        &["faults · 2x1", "mpi-ranks planted", "Ranks2", "Lost events0", "Launchers are left out"],
    );
    assert!(tour["Categories"]["ink"][0].as_f64() > Some(0.1));
    assert_eq!(
        column(&tour["Categories"]["rows"], "Part").len(),
        profile.view("categories").rows.len()
    );
    let (calls, shown) = (profile.view("mpi"), &tour["MPI"]["rows"]);
    let barrier = column(shown, "Call, and its ranks")
        .iter()
        .position(|&call| call == "MPI_Barrier")
        .unwrap();
    assert_eq!(
        column(shown, "Calls")[barrier],
        calls.sum("count", |row| row["call"] == "MPI_Barrier").to_string()
    );

    let (functions, seen) =
        (profile.view("functions"), browse(&page(&profile), &["functions", "UNEVEN"]));
    let percent = |cell: &str| cell.trim_end_matches('%').parse::<f64>().unwrap();
    assert_eq!(column(&seen["start"], "Function or loop")[0], functions.rows[0]["name"]);
    assert_near(
        percent(column(&seen["start"], "Own time")[0]),
        number(&functions.rows[0], "coverage_pct"),
        0.051,
    );
    assert!(
        percent(column(&seen["sorted"], "With callees")[0]) > 90.0
            && percent(column(&seen["sorted"], "Own time")[0]) < 1.0
    );
    let found = column(&seen["found"], "Function or loop");
    assert!(
        found[0] == "uneven_ranks" && found[1].starts_with("Loop ") && !found.contains(&"main"),
        "{found:?}"
    );
    assert_eq!(column(&seen["flipped"], "Function or loop"), ["uneven_ranks"]);
    assert_eq!(
        column(&seen["chosen"], "samples"),
        [functions.row("name", "uneven_ranks")["samples"].to_string()]
    );
    assert!(!list(&seen["chosen"][0]).contains(&"Module".into()));

    let seen = browse(&page(&profile), &["flame", "uneven_ranks"]);
    let with_callees = number(functions.row("name", "uneven_ranks"), "with_callees_pct");
    assert_near(number(frame(&seen["start"], "uneven_ranks"), "width"), with_callees, 0.5);
    assert_eq!(number(frame(&seen["zoomed"], "uneven_ranks"), "width"), 100.0);
    assert_contains(text(&seen, "focus"), &[": main "]);
    assert_eq!(seen["reset"], seen["start"]);
    assert_near(percent(text(&seen, "status").split(' ').next().unwrap()), with_callees, 0.1);
    let own = |flags: &str| {
        number(
            profile.view(&format!("functions {flags}")).row("name", "uneven_ranks"),
            "coverage_pct",
        )
    };
    assert_near(number(frame(&seen["inverted"], "uneven_ranks"), "width"), own(""), 0.1);
    assert_near(number(frame(&seen["rank"], "uneven_ranks"), "width"), own("--rank 1"), 0.1);
}

#[test]
fn names_stay_text_and_inline_frames_have_rows_of_their_own() {
    const MARKUP: &str = "</script><img src=x onerror=alert(1)><b>@DATA@";
    let (profile, name) = (profile(), "<img src=x onerror=alert(2)>");
    let mut rename = Command::new("objcopy");
    run(rename
        .arg("--redefine-sym=executed_work=</script><img><b>")
        .arg(crate::family())
        .arg(name)
        .current_dir(profile.scratch()))
    .succeeded();
    let inlines = build("inlines", "gcc -O2 -g inlines.c");
    profile.launch(
        "",
        &[
            "sh",
            "-c",
            &format!("'./{name}' executed; echo > '{name}.txt'; PMI_RANK=1 {inlines}"),
            MARKUP,
        ],
    );
    let tour = browse(&page(&profile), &["tour"]);
    assert!(tour.as_object().unwrap().values().all(|section| section["foreign"] == 0));
    for (section, expected) in [
        ("Overview", MARKUP),
        ("Functions", "</script>"),
        ("Libraries", name),
        ("I/O", name),
        ("Categories", "<img src=x"),
    ] {
        assert_contains(text(&tour[section], "text"), &[expected]);
    }
    let frames = &browse(&page(&profile), &["flame", "outer"])["start"];
    let [outer, middle, inner] = ["outer", "middle", "inner"].map(|name| frame(frames, name));
    assert!(
        number(outer, "top") < number(middle, "top")
            && number(middle, "top") < number(inner, "top")
    );
    assert_eq!(
        [outer, middle, inner].map(|frame| text(frame, "classes").contains("inlined")),
        [false, true, true]
    );
    let themes = browse(&page(&profile), &["themes"]);
    assert!(themes[0] != themes[1] && themes[0] == themes[2]);
}

#[test]
fn regions_have_their_threads_and_a_study_has_its_curves() {
    let runs = [1, 2].map(|threads| {
        let profile = profile();
        run(profile
            .launcher(
                &format!("--label <b>{threads}"),
                &Mpi::Mpich.command(1, &[&faults(), "threads", "planted"]),
            )
            .env("OMP_NUM_THREADS", threads.to_string()))
        .succeeded();
        profile
    });
    let tour = browse(&page(&runs[1]), &["tour"]);
    let regions = column(&tour["OpenMP"]["rows"], "Region, and its threads");
    assert!(
        regions.len() == 3
            && regions[0].starts_with("uneven_threads faults.c:")
            && regions[1] == "Rank 0, thread 0",
        "{regions:?}"
    );
    assert_eq!(column(&tour["OpenMP"]["rows"], "Runs")[0], "5");

    run(runs[0]
        .command()
        .args(["compare", "out", "--format", "html", "-o", "study.html"])
        .arg(runs[1].folder()))
    .succeeded();
    let tour = browse(&runs[0].scratch().join("study.html"), &["tour"]);
    assert_eq!(sections(&tour), ["Scaling", "Functions", "OpenMP", "Bins", "Libraries"]);
    assert_eq!(
        (column(&tour["Scaling"]["rows"], "Run"), list(&tour["Scaling"]["ink"]).len()),
        (vec!["<b>1", "<b>2"], 2)
    );
    let speedup = column(&tour["Scaling"]["rows"], "Speed-up")[1].parse().unwrap();
    assert_near(
        speedup,
        number(&runs[0].compare(&[&runs[1]], "scaling").rows[1], "speedup"),
        0.0051,
    );
    assert!(
        list(&tour["Functions"]["rows"][0]).contains(&"<b>2\nEfficiency".into())
            && tour["Bins"]["foreign"] == 0
    );
}

#[test]
fn gpu_work_on_the_stand_in_is_drawn_and_marked_as_estimated() {
    let profile = profile();
    profile.launch("", &[&gpu_stand_in(), "dependencies"]);
    let gpu = &browse(&page(&profile), &["tour"])["GPU"];
    assert!(
        list(&gpu["ink"]).len() >= 2
            && list(&gpu["ink"])
                .iter()
                .all(|ink| ink.as_f64() > Some(0.0) && ink.as_f64() < Some(0.6)),
        "{}",
        gpu["ink"]
    );
    assert!(column(&gpu["rows"], "On the device")[0].ends_with(", estimated"));
}

#[test]
fn the_heat_map_of_a_synthetic_ring_has_a_cell_for_each_rank() {
    let profile = profile();
    Synthetic { nodes: 2, ranks_per_node: 4, steps: 20, step_ns: 10_000_000 }
        .write(&profile.folder());
    profile.export("--format html -o out/report.html").succeeded();
    let tour = browse(&page(&profile), &["tour"]);
    assert_eq!(tour["MPI"]["ink"], json!([8.0 / 64.0]));
    assert_eq!(column(&tour["MPI"]["rows"], "Messages"), ["20"; 8]);
    assert!(tour["I/O"].is_null() && tour["OpenMP"].is_null() && tour["Waits"].is_null());
}

#[test]
fn the_chart_library_is_as_its_makers_publish_it() {
    for (ours, theirs) in [
        ("uPlot.iife.min.js", "dist/uPlot.iife.min.js"),
        ("uPlot.min.css", "dist/uPlot.min.css"),
        ("uPlot.LICENSE", "LICENSE"),
    ] {
        let ours = fs::read(repository().join("userspace/output/web/vendor").join(ours)).unwrap();
        assert!(ours == fs::read(package(&format!("node/node_modules/uplot/{theirs}"))).unwrap());
    }
}
