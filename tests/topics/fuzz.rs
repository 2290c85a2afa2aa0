//! Damaged input for each parser of ours. It may be refused, and must not panic.

use std::fs::{self, File};
use std::io::{Write, sink};
use std::sync::{Arc, LazyLock};

use bprof_analysis::profile::{self as trees, Metric, Shape};
use bprof_analysis::{Filter, Run, views};
use bprof_binary::unwind::UnwindTable;
use bprof_binary::x86::{Needs, Text};
use bprof_binary::{Binary, Routines, SymbolKind, Symbolizer, demangle};
use bprof_capture::{Invoker, ProbeSet};
use bprof_harness::{build, gpu_stand_in, repository, run};
use bprof_output::{Format, folded, html, perfetto, pprof};
use bprof_recording::{Chunk, Writer};
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use crate::{chunks, profile, seeded};

/// Where to put which byte, and how many times. The extremes find most.
type Damage = Vec<(Index, u8, usize)>;

fn damage(most: usize) -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(1), Just(0x7f), Just(0xff)];
    prop::collection::vec(
        (any::<Index>(), byte, prop_oneof![4 => Just(1), 1 => Just(4), 1 => Just(8)]),
        1..most,
    )
}

fn damaged(bytes: &[u8], damage: &[(Index, u8, usize)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (place, byte, count) in damage {
        let start = place.index(bytes.len().max(1));
        bytes.iter_mut().skip(start).take(*count).for_each(|old| *old = *byte);
    }
    bytes
}

/// Everything that the profiler asks of a file. Gives the number of functions.
fn examine(file: File) -> Option<usize> {
    let binary = Arc::new(Binary::open(file).ok()?);
    let _ = (binary.build_id(), binary.debug_link(), binary.bound_slots());
    let table = Arc::new(UnwindTable::compile(&binary).unwrap_or_default());
    let (symbolizer, text) = (
        Symbolizer::new("file".into(), binary.clone(), None, table.clone(), true),
        Text::new(binary.clone(), table.clone()),
    );
    let (mut routines, mut symbols) = (Routines::new(&symbolizer), binary.symbols().ok()?);
    symbols.retain(|symbol| symbol.kind == SymbolKind::Function);
    for symbol in &symbols {
        if let Some(offset) = binary.offset_of(symbol.address) {
            let _ = (
                table.rule_at(offset),
                symbolizer.frames(offset),
                routines.locate(&symbolizer, offset),
            );
        }
        if let Some(function) = text.function(symbol.address) {
            let _ = (
                function.return_probe_site(&[0, 1]),
                text.exits(&function, Needs { values: true, is_runtime: true }),
                text.exits(&function, Needs::default()),
                text.always_returns(&function),
            );
        }
    }
    for call in text.calls(|_| true) {
        let _ = (text.function_passed(&call, 0), call.return_site(true));
    }
    Some(symbols.len())
}

static PROGRAMS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    // With no padding, most damage lands where something reads it.
    ["g++ -O2 -g -pthread exits.cpp", "gcc -O2 -fno-asynchronous-unwind-tables -pthread stacks.c"]
        .map(|compiler| {
            fs::read(build("fuzzed", &format!("{compiler} -Wl,-z,noseparate-code"))).unwrap()
        })
});

/// Those of MPI, OpenMP and GPU runs.
static RECORDINGS: LazyLock<[Vec<Chunk>; 3]> = LazyLock::new(|| {
    let record = |program: &[&str]| {
        let profile = profile();
        run(profile.launcher("-e page-faults", program).env("OMP_NUM_THREADS", "2")).succeeded();
        chunks(&profile.recording())
    };
    let constructs = build("constructs", "gcc -O2 -g -fopenmp constructs.c");
    [
        chunks(&repository().join("tests/recordings/version-1.bprof")),
        record(&[&constructs, "all"]),
        record(&[&gpu_stand_in(), "dependencies"]),
    ]
});

/// Changes numbers in the records with one tag, since protobuf with damaged bytes seldom decodes.
fn renumbered(
    message: &[u8],
    only: Option<u32>,
    change: &mut impl FnMut(u64) -> u64,
) -> Option<Vec<u8>> {
    let (mut rest, mut output) = (message, Vec::new());
    while !rest.is_empty() {
        let (tag, kind) = decode_key(&mut rest).ok()?;
        encode_key(tag, kind, &mut output);
        match kind {
            WireType::Varint => encode_varint(change(decode_varint(&mut rest).ok()?), &mut output),
            WireType::SixtyFourBit => output.extend(rest.split_off(..8)?),
            WireType::LengthDelimited => {
                let len = decode_varint(&mut rest).ok()? as usize;
                let mut field = rest.split_off(..len)?;
                let is_text =
                    std::str::from_utf8(field).is_ok_and(|text| !text.contains(char::is_control));
                let inner = match only {
                    _ if is_text || only.is_some_and(|only| only != tag) => Some(field.to_vec()),
                    Some(5..=8) => None,
                    _ => renumbered(field, None, change),
                };
                let inner = inner.unwrap_or_else(|| {
                    let mut packed = Vec::new();
                    std::iter::from_fn(|| decode_varint(&mut field).ok())
                        .for_each(|number| encode_varint(change(number), &mut packed));
                    packed
                });
                encode_varint(inner.len() as u64, &mut output);
                output.extend(inner);
            }
            _ => return None,
        }
    }
    Some(output)
}

fn show<R: bprof_output::Text + serde::Serialize + Default>(table: views::Table<R>) {
    bprof_output::write(&mut sink(), table, Format::Text(80), None).unwrap();
}

/// Every view and every export.
fn read_all(path: std::path::PathBuf) -> Result<(), bprof_output::Error> {
    let run = &Run::open(&[path], Filter::default())?;
    show(views::summary::compute(run)?);
    show(views::whereabouts::compute(run)?);
    show(views::openmp_stats::compute(run, true)?);
    show(views::counters::compute(run)?);
    show(views::jobs::compute(run, 0.0, views::jobs::By::Job));
    show(views::tree::compute(run)?);
    let shape = Shape {
        collapse_threads: false,
        collapse_processes: false,
        flat: false,
        timeline: false,
        inlines: true,
        max_depth: 100,
    };
    trees::compute(run, Metric::SamplingWallClock, shape)?;
    html::write(run, &mut sink())?;
    perfetto::write(run, None, &mut sink())?;
    Ok(pprof::write(run, &mut sink()).and_then(|()| folded::write(run, &mut sink()))?)
}

#[test]
fn elf_files() {
    let file_of = |bytes: &[u8]| {
        tempfile::tempfile().and_then(|mut file| file.write_all(bytes).map(|()| file)).unwrap()
    };
    assert!(PROGRAMS.iter().all(|program| examine(file_of(program)) > Some(10)));
    proptest!(seeded(300), |(which in 0..2usize, damage in damage(400), headers in damage(6))| {
        let mut bytes = damaged(&PROGRAMS[which], &damage);
        let table = bytes.len() - 2000;
        let sections = damaged(&bytes.split_off(table), &headers[1..]);
        examine(file_of(&[bytes, sections].concat()));
    });
}

#[test]
fn recordings() {
    let (scratch, opened) = (profile(), std::cell::Cell::new(0));
    let number = prop_oneof![
        0..4u64,
        0..300u64,
        Just(u32::MAX.into()),
        Just(i64::MAX as u64),
        Just(u64::MAX),
        Just(u64::MAX - 1),
        any::<u64>()
    ];
    proptest!(seeded(120), |(which in 0..3usize, tag in 1..=24u32, every in 1..40usize, numbers in prop::collection::vec(number, 1..20), mut position in 0..40usize)| {
        let path = scratch.scratch().join("recording.bprof");
        let mut writer = Writer::new(File::create(&path).unwrap()).unwrap();
        let mut change = |old| {
            position += 1;
            if position % every == 0 { numbers[position / every % numbers.len()] } else { old }
        };
        for chunk in &RECORDINGS[which] {
            let changed = renumbered(&chunk.encode_to_vec(), Some(tag), &mut change).and_then(|bytes| Chunk::decode(&bytes[..]).ok());
            writer.write(changed.as_ref().unwrap_or(chunk)).unwrap();
        }
        opened.set(opened.get() + u32::from(read_all(path).is_ok()));
    });
    assert!(opened.get() > 20, "only {} opened, so the views were hardly tried", opened.get());
}

#[test]
fn probe_sets() {
    let (scratch, sets) = (
        profile(),
        ["mpi", "openmp", "hip", "io"]
            .map(|name| fs::read(repository().join(format!("probes/{name}.toml"))).unwrap()),
    );
    let path = scratch.scratch().join("set.toml");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes)
            .map(|()| ProbeSet::load(path.to_str().unwrap(), &Invoker::default()).is_ok())
            .unwrap()
    };
    assert!(sets.iter().all(|set| load(set)));
    proptest!(seeded(100), |(which in 0..4usize, damage in damage(3))| { load(&damaged(&sets[which], &damage)); });
    let words = "(arg[0-9]{1,3}|result|int|uint|long|high|sum|own|of|text|stack|code|item|[-+*()\\[\\]$a,]|-?[0-9]{1,20}| ){1,12}";
    proptest!(seeded(1000), |(value in words)| {
        load(format!("[[define]]\nwords = {{ a = '{value}' }}\n[[function]]\nsymbols = 'f'\nexit = {{ v = '{value}' }}").as_bytes());
    });
}

#[test]
fn names_and_lists_of_hosts() {
    proptest!(seeded(2000), |(name in "(_Z|_R|__|_ZN)[A-Z_a-z0-9]{0,40}|([<>():é計 ]|operator|a){0,20}", width in 0..30usize)| {
        prop_assert!(bprof_output::short_function(&demangle(&name), width).chars().count() <= width.max(1));
    });
    proptest!(seeded(2000), |(list in "([\\[\\],né-]|[0-9]{1,4}){0,14}")| {
        prop_assert!(bprof_analysis::expand_hosts(&list).is_none_or(|hosts| hosts.len() <= 1 << 17));
    });
}

#[test]
fn config_files() {
    let profile = profile();
    let line = "(export |\\$)?(MAX_WIDTH|LABEL|OUTPUT_PATH|TIME_FORMAT|DURATION|X)[ =:]{0,2}([$#;%\"'“”{}é ]|X|env:|1e400|-1|99999999999d){0,8}";
    proptest!(seeded(60), |(lines in prop::collection::vec(line, 1..4))| {
        fs::write(profile.scratch().join("file"), lines.join("\n")).unwrap();
        let finished = run(profile.command().args(["config", "--config", "file"]));
        prop_assert!(matches!(finished.status.code(), Some(0 | 2)), "{:?}", finished);
    });
}
