//! Symbols and debug information in the forms that distributions and build systems ship, against the source.

use std::collections::BTreeSet;
use std::process::Command;

use bprof_harness::{NO_FILES, Profile, View, build, frame_names, number, repository, run, text};
use serde_json::{Value, json};

use crate::{PROFILER, assert_contains, count, marked_line, profile, ready};

/// What the recipes below share. Each runs in a folder of its own, and makes the program `$A` there.
const TOOLS: &str = r#"
compile() { "$@" -O2 -g -DSECONDS=0.04 -c "$SOURCE" -o unit.o; "$@" -O2 -g unit.o -o $A; }
separate() { objcopy --only-keep-debug $A "$1"; strip $A; }
by_id() {
    id=$(readelf -n "$1" | awk '/Build ID/ { print substr($3, 1, 2) "/" substr($3, 3) }')
    mkdir -p /usr/lib/debug/.build-id/${id%/*}; echo /usr/lib/debug/.build-id/$id.debug
}
share() { file=$1; shift; cp $file twin; dwz -m shared "$@" $file twin; }
mini() { objcopy --only-keep-debug $A mini; strip -g mini; xz "$@" mini; strip $A; objcopy --add-section .gnu_debugdata=mini.xz $A; }
"#;

/// Builds `inlines.c` by each recipe and runs them all, with a `/usr/lib/debug` that nobody else sees.
fn stacks_of(recipes: &[(&str, &str)]) -> View {
    let profile = profile();
    let mut script = format!("{TOOLS} mkdir debug; mount --bind debug /usr/lib/debug\n");
    for (name, recipe) in recipes {
        script += &format!("(A={name}; mkdir $A; cd $A; {recipe})\n");
    }
    let programs: String = recipes.iter().map(|(name, _)| format!("{name}/{name};")).collect();
    script += &format!("{PROFILER} -o out -F 999 --probes none {NO_FILES} -- sh -ec '{programs}'");
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "sh", "-exc", &script]).current_dir(profile.scratch());
    run(shell.env("SOURCE", repository().join("tests/workloads/inlines.c"))).succeeded();
    profile.view("stacks")
}

/// The frames from `outer` on, of the commonest stack that ends in the program `name`.
#[track_caller]
fn hottest(stacks: &View, name: &str) -> Vec<Value> {
    let frames = |row: &Value| row["frames"].as_array().unwrap().clone();
    let own = stacks.rows.iter().filter(|row| frames(row).last().unwrap()["module"] == name);
    let row = own.max_by_key(|row| row["samples"].as_u64()).expect(name);
    let describe = |frame: Value| {
        let file = frame["file"].as_str().map(|path| path.ends_with("/workloads/inlines.c"));
        json!([frame["function"], file, frame["line"], frame["inlined"]])
    };
    frames(row).into_iter().skip_while(|frame| frame["function"] != "outer").map(describe).collect()
}

fn frame(name: &str) -> Value {
    json!([name, true, marked_line(include_str!("../workloads/inlines.c"), name), name != "outer"])
}

#[track_caller]
fn assert_whole(recipes: &[(&str, &str)]) {
    let stacks = stacks_of(recipes);
    for (name, _) in recipes {
        assert_eq!(hottest(&stacks, name), ["outer", "middle", "inner"].map(frame), "{name}");
    }
    assert!(!stacks.notes.contains("debug information"), "{}", stacks.notes);
}

#[test]
fn what_dwz_has_shared_is_found() {
    assert_whole(&[
        ("absolute", "compile gcc; share $A -M $PWD/shared"),
        ("relative", "compile gcc -gdwarf-4; share $A -M lib/../lib/s; mkdir lib; mv shared lib/s"),
        ("by_build_id", "compile gcc; share $A -M /gone; mv shared $(by_id shared)"),
        ("standard", "compile gcc; share $A -M shared --dwarf-5"),
        (
            "debian",
            "compile gcc; separate d; share d -M /usr/lib/debug/.dwz/x/s; mkdir -p /usr/lib/debug/.dwz/x
             for file in d shared; do objcopy --compress-debug-sections $file; done
             mv shared /usr/lib/debug/.dwz/x/s; mv d $(by_id $A)",
        ),
        (
            "fedora",
            "compile gcc; mkdir -p tree/bin; separate tree/bin/d; share tree/bin/d -M ../s
             mv shared tree/s; ln -s $PWD/tree/bin/d $(by_id $A)",
        ),
    ]);
}

#[test]
fn split_dwarf_is_found() {
    assert_whole(&[
        ("gcc_4", "compile gcc -gsplit-dwarf -gdwarf-4"),
        ("gcc_5", "compile gcc -gsplit-dwarf -gdwarf-5 -fdebug-types-section"),
        ("clang_4", "compile clang -gsplit-dwarf -gdwarf-4"),
        ("clang_5", "compile clang -gsplit-dwarf=single -gdwarf-5"),
        ("moved", "mkdir b; (cd b; compile gcc -gsplit-dwarf); mv b/* .; rmdir b"),
        ("package_4", "compile gcc -gsplit-dwarf -gdwarf-4; dwp unit.dwo -o $A.dwp; rm unit.dwo"),
        (
            "package_5",
            "compile clang -gsplit-dwarf -gdwarf-5; llvm-dwp unit.dwo -o $A.dwp; rm unit.dwo
             separate $A.debug; objcopy --add-gnu-debuglink=$A.debug $A",
        ),
    ]);
}

#[test]
fn compressed_and_link_time_optimized_programs_have_their_lines() {
    assert_whole(&[
        ("zlib", "compile gcc; objcopy --compress-debug-sections=zlib $A"),
        ("zstd", "compile clang; objcopy --compress-debug-sections=zstd $A"),
        ("zdebug", "compile gcc; objcopy --compress-debug-sections=zlib-gnu $A"),
        ("zdebug_apart", "compile gcc -gz=zlib-gnu; separate $(by_id $A)"),
        ("lto", "compile gcc -flto"),
        ("dwarf_2", "compile gcc -gdwarf-2"),
        ("dwarf_64", "compile gcc -gdwarf64"),
        ("no_symbols", "compile gcc -Wl,--discard-all"),
        (
            // The description of the function that is dropped starts at address 0, and covers all the code.
            "collected",
            r#"echo 'void unused(void) { __asm__(".skip 65536"); }' > unused.h
               compile gcc -include unused.h -ffunction-sections -Wl,--gc-sections"#,
        ),
    ]);
}

#[test]
fn symbols_outlive_the_debug_information() {
    let unusable = [
        ("minidebuginfo", "compile gcc; mini", ""),
        ("mini_in_blocks", "compile gcc; mini -9 --check=sha256 --block-size=1000", ""),
        ("garbage", "compile gcc; objcopy --update-section .debug_info=$SOURCE $A", "is damaged"),
        (
            "bad_debug_file",
            "compile gcc; cp $A whole; strip -g $A
             objcopy --update-section .debug_abbrev=$SOURCE whole $(by_id $A)",
            "is damaged",
        ),
    ];
    let partial = [
        ("no_shared", "compile gcc; share $A -M /gone", "needs /gone, which is missing"),
        (
            "other_shared",
            "compile gcc; share $A -M s; mv $A kept; compile gcc -g3; share $A; mv shared s; mv kept $A",
            "needs s,",
        ),
        (
            "stale_dwo",
            "compile gcc -gsplit-dwarf; mv $A kept; compile gcc -gsplit-dwarf -Dinner=other; mv kept $A",
            "needs unit.dwo,",
        ),
    ];
    let all = [&unusable[..], &partial].concat();
    let stacks = stacks_of(&Vec::from_iter(all.iter().map(|&(name, recipe, _)| (name, recipe))));
    for (name, ..) in unusable {
        assert_eq!(hottest(&stacks, name), [json!(["outer", null, null, false])], "{name}");
    }
    for (name, ..) in partial {
        let frames = hottest(&stacks, name);
        assert!(frames.len() == 1 && frames[0][2].is_u64(), "{name}: {frames:?}");
    }
    for (name, _, note) in all {
        let start = format!("The debug information of {name} {note}");
        assert_eq!(stacks.notes.contains(&start), !note.is_empty(), "{name}: {}", stacks.notes);
    }
}

#[test]
fn files_that_debug_information_names_are_opened_as_the_user() {
    let source = repository().join("tests/workloads/inlines.c");
    for (recipe, file) in [
        ("compile gcc; share $A -M shared", "shared"),
        ("compile gcc -gsplit-dwarf", "unit.dwo"),
        ("compile gcc -gsplit-dwarf -gdwarf-4; dwp unit.dwo -o app.dwp; rm unit.dwo", "app.dwp"),
    ] {
        for (mode, is_read) in [(644, true), (600, false)] {
            let profile = profile();
            let script = format!("{TOOLS} A=app; {recipe}; chmod 755 .; chmod {mode} {file}");
            let script = script.replace("SECONDS=0.04", "SECONDS=0.1");
            let mut shell = Command::new("sh");
            shell.args(["-ec", &script]).env("SOURCE", &source);
            run(shell.current_dir(profile.scratch())).succeeded();
            let command = "setpriv --reuid 61001 --regid 61001 --clear-groups ./app";
            profile
                .launch(&format!("--probes none {NO_FILES}"), &Vec::from_iter(command.split(' ')));
            let frames = hottest(&profile.view("stacks"), "app");
            assert_eq!(frames.len(), if is_read { 3 } else { 1 }, "{file} {mode}: {frames:?}");
        }
    }
}

#[test]
fn of_several_aliases_the_one_that_people_write_is_shown() {
    let (profile, program) = (profile(), build("aliases", "gcc -O2 -fno-builtin aliases.c -lm"));
    // These copies lead to no debug file, whether or not the machine has one.
    for name in ["libm.so.6", "libc.so.6"] {
        let mut objcopy = Command::new("objcopy");
        objcopy.args(["-R", ".note.gnu.build-id", "-R", ".gnu_debuglink"]);
        run(objcopy.arg(format!("/lib/x86_64-linux-gnu/{name}")).arg(profile.scratch().join(name)))
            .succeeded();
    }
    profile.launch(&format!("-F 999 {NO_FILES}"), &["env", "LD_LIBRARY_PATH=.", &program]);
    let functions = profile.view("functions");
    for name in ["exp", "pow", "sin", "memcmp", "strchr"] {
        // Each has a fifth of the time, less that of the loop around it.
        assert!(number(functions.row("name", name), "with_callees_pct") > 10.0, "{name}");
    }
}

#[track_caller]
fn assert_keeps_its_names(profile: &Profile, case: &str) {
    let stacks = profile.view("stacks");
    let line = marked_line(include_str!("../workloads/moved_code.c"), "hot_loop");
    let is_right = |row: &Value| {
        frame_names(row).ends_with(&["main", "move_and_work", "hot_loop"])
            && row["complete"] == true
            && row["frames"].as_array().unwrap().last().unwrap()["line"] == line
    };
    let (right, all) = (stacks.sum("samples", is_right), stacks.sum("samples", |_| true));
    assert!(right > 0.8 * all, "{case}: {right} of {all} in {}", Value::from(&stacks.rows[..1]));
    let is_known = |frame: &Value| !["[anonymous]", "memfd:code"].contains(&text(frame, "module"));
    assert!(
        stacks.rows.iter().all(|row| row["frames"].as_array().unwrap().iter().all(is_known)),
        "{case}"
    );
}

#[test]
fn code_that_was_moved_to_other_memory_keeps_its_names_and_stacks() {
    let compile = |name, flags: &str| build(name, &format!("gcc -O2 -g moved_code.c {flags}"));
    let library = compile("libmoved.so", "-DLIBRARY -shared -fPIC");
    let one_segment = compile("libmoved.so", "-DLIBRARY -shared -fPIC -Wl,-z,noseparate-code");
    for (flags, how) in [
        (String::new(), "anonymous"),
        (String::new(), "part"),
        ("-no-pie -Wl,-z,max-page-size=0x200000".into(), "memfd"),
        ("-static -Wl,-z,noseparate-code".into(), "anonymous"),
        (format!("-DPROGRAM {library}"), "anonymous"),
        (format!("-DPROGRAM {library}"), "part"),
        (format!("-DPROGRAM {one_segment}"), "memfd"),
    ] {
        let profile = profile();
        profile.launch(&format!("-F 499 {NO_FILES}"), &[&compile("moved", &flags), how, "0.3"]);
        assert_keeps_its_names(&profile, &format!("{flags} {how}"));
    }
    for flags in [String::new(), format!("-DPROGRAM {library}")] {
        let target = ready(Command::new(compile("moved", &flags)).args(["anonymous", "60"]));
        let profile = profile();
        profile.attach(&format!("-d 0.3 -F 499 {NO_FILES}"), target.pid()).finish().succeeded();
        assert_keeps_its_names(&profile, &format!("attached {flags}"));
    }
}

/// A copied breakpoint would kill each of these programs.
#[test]
fn code_that_is_going_to_be_moved_gets_no_probes() {
    let compile = |name, flags: &str| build(name, &format!("gcc -O2 -g moved_code.c {flags}"));
    let library = compile("libmoved.so", "-fopenmp -DLIBRARY -shared -fPIC");
    for (flags, function, file) in [
        ("-fopenmp".into(), "", "moved"),
        (String::new(), "--function hot_loop", "moved"),
        ("-static".into(), "--function hot_loop", "moved"),
        (format!("-DPROGRAM {library}"), "", "libmoved.so"),
    ] {
        let (profile, program) = (profile(), compile("moved", &flags));
        profile.launch(&format!("{NO_FILES} {function}"), &[&program, "anonymous", "0.3"]);
        let tree = profile.view("tree");
        assert_contains(&tree.notes, &[&format!("The functions of {file} are only sampled")]);
        if function.is_empty() {
            let regions = profile.view("openmp");
            let [region] = &regions.rows[..] else { panic!("{flags}: {regions:?}") };
            assert_eq!((&region["count"], &region["estimated"]), (&json!(1), &json!(true)));
            // Each of two threads has 0.3 s of CPU time in it, and may wait for a CPU as well.
            assert!(number(region, "work_s") > 0.5, "{region}");
        }
    }
    let mover = compile("libmover.so", "-DPRELOAD -shared -fPIC");
    let (profile, program) = (profile(), build("names", "g++ -O2 -g -fopenmp names.cpp"));
    profile.launch(NO_FILES, &["env", &format!("LD_PRELOAD={mover}"), &program]);
    assert_contains(&profile.view("tree").notes, &["The functions of names are only sampled"]);
}

#[test]
fn ucxs_memory_hooks_are_not_taken_for_a_library_that_moves_code() {
    let (profile, program) = (profile(), build("names", "g++ -O2 -g -fopenmp names.cpp"));
    let flags = format!("{NO_FILES} --function physics::label");
    profile.launch(&flags, &["env", "LD_PRELOAD=libucs.so.0", &program]);
    assert!(profile.view("libraries").rows.iter().any(|row| text(row, "path").contains("libucm")));
    let tree = profile.view("tree");
    assert!(!tree.notes.contains("only sampled"), "{}", tree.notes);
    assert_eq!(count(&tree, "physics::label[abi:cxx11]()"), 5.0);
}

#[test]
fn pprof_demangles_as_it_is_asked_to() {
    let profile = profile();
    profile
        .launch(&format!("-F 999 {NO_FILES}"), &[build("names", "g++ -O2 -g -fopenmp names.cpp")]);
    profile.export("--format pprof -o cpu.pb.gz").succeeded();
    let top = |flags: &[&str]| {
        let mut go = Command::new("go");
        go.args(["tool", "pprof", "-top"]).args(flags).arg(profile.scratch().join("cpu.pb.gz"));
        run(&mut go).succeeded().stdout
    };
    let lines = top(&[]);
    let names: BTreeSet<_> =
        lines.lines().filter_map(|line| line.rsplit("% ").next()).map(str::trim).collect();
    assert!(
        names.contains("physics::Grid::operator<<") && names.contains("physics::copy"),
        "{lines}"
    );
    assert_contains(
        &top(&["-symbolize=demangle=full"]),
        &["physics::Grid<double>::operator<<(int)"],
    );
    let lines = top(&["-symbolize=demangle=templates"]);
    assert!(lines.lines().any(|line| line.ends_with("Grid<double>::operator<<")), "{lines}");
}
