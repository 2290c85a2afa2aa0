//! What must hold for any input, tried on seeded random ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::process::Command;
use std::sync::Arc;

use bprof_analysis::{Filter, Run, views};
use bprof_harness::{frame_names, repository, run};
use bprof_recording::{
    Builder, Call, CallKind, Chunk, Completeness, Excerpt, Function, FunctionId, Header, ModuleId,
    Nanos, Process, Progress, Reader, Sample, StackId, Tables, Thread, ThreadId, Wait, Writer,
};
use proptest::prelude::*;

use crate::{profile, ready, seeded};

const END: u64 = 1_000_000;

/// A recording with two processes of a thread each, and four traced functions.
fn builder() -> Builder {
    let mut builder = Builder::default();
    (0..4).for_each(|number| {
        _ = builder.function(Function { name: format!("f{number}"), ..Function::default() })
    });
    let chunk = builder.records();
    chunk.header = Some(Header { sample_period_ns: 1000, ..Header::default() });
    chunk.processes = (0..2)
        .map(|id| Process { id, pid: 100 + id, rank: Some(id), ..Process::default() })
        .collect();
    chunk.threads =
        (0..2).map(|id| Thread { id, process: id, tid: 100 + id, ..Thread::default() }).collect();
    chunk.progress = Some(Progress { time_ns: END, finished: true, ..Progress::default() });
    builder
}

/// The events of well-nested calls, and how often each chain of functions was called. A step enters a function, or leaves one.
fn nested(steps: &[Option<u32>]) -> (Vec<Call<'static>>, BTreeMap<Vec<String>, u64>) {
    let (mut events, mut chains, mut open) = (Vec::new(), BTreeMap::new(), Vec::new());
    for step in steps.iter().copied().chain(std::iter::repeat_n(None, steps.len())) {
        open.extend(step);
        let Some(&function) = open.last() else { continue };
        let (kind, frame) = (
            if step.is_some() { CallKind::Enter } else { CallKind::Exit },
            0x10000 - 16 * open.len() as u64,
        );
        events.push(Call {
            time: Nanos(10 * events.len() as u64),
            kind,
            function: FunctionId(function),
            frame,
            values: &[],
        });
        match step {
            Some(_) => {
                *chains
                    .entry(open.iter().map(|number| format!("f{number}")).collect())
                    .or_default() += 1
            }
            None => drop(open.pop()),
        }
    }
    (events, chains)
}

fn tree_of(events: &[Call<'_>]) -> Vec<views::tree::Row> {
    let mut builder = builder();
    events.iter().for_each(|&event| builder.call(ThreadId(0), event));
    let rows =
        views::tree::compute(&Run::of_chunk(builder.take().into(), Filter::default()).unwrap())
            .unwrap()
            .rows;
    rows.into_iter().filter(|row| row.depth > 0).collect()
}

fn steps() -> impl Strategy<Value = Vec<Option<u32>>> {
    prop::collection::vec(prop::option::weighted(0.55, 0..4u32), 0..80)
}

#[test]
fn whole_events_give_the_tree_that_made_them() {
    proptest!(seeded(300), |(steps in steps())| {
        let ((events, expected), mut chain, mut found) = (nested(&steps), Vec::new(), BTreeMap::new());
        for row in tree_of(&events) {
            chain.truncate(row.depth as usize - 1);
            chain.push(row.name.to_string());
            prop_assert_eq!(row.partial, 0);
            found.insert(chain.clone(), row.count);
        }
        prop_assert_eq!(found, expected);
    });
}

#[test]
fn a_loss_makes_no_call_up_and_spoils_only_those_that_it_touches() {
    proptest!(seeded(500), |(steps in steps(), losses in prop::collection::vec(prop::bool::weighted(0.15), 160))| {
        let (events, mut kept, mut untouched) = (nested(&steps).0, Vec::new(), Vec::new());
        for (index, event) in events.iter().enumerate().filter(|(index, _)| !losses[*index]) {
            kept.extend((index > 0 && losses[index - 1]).then_some(Call { kind: CallKind::Gap, ..*event }));
            kept.push(*event);
            let entry = events[..index].iter().rposition(|entry| entry.frame == event.frame).filter(|_| event.kind == CallKind::Exit);
            untouched.extend(entry.filter(|&entry| !losses[entry..index].contains(&true)));
        }
        let rows = tree_of(&kept);
        prop_assert_eq!(rows.iter().map(|row| row.count - row.partial).sum::<u64>(), untouched.len() as u64);
        prop_assert!(rows.iter().map(|row| row.count).sum::<u64>() <= events.len() as u64 / 2);
        prop_assert!(rows.iter().all(|row| row.min_s >= 0.0 && row.max_s <= Nanos(END).seconds()));
    });
}

#[test]
fn events_out_of_order_still_count_each_entry_once() {
    proptest!(seeded(500), |(steps in steps(), swaps in prop::collection::vec(any::<prop::sample::Index>(), 0..20))| {
        let mut events = nested(&steps).0;
        prop_assume!(!events.is_empty());
        for swap in swaps {
            let first = swap.index(events.len() - 1);
            events.swap(first, first + 1);
        }
        let rows = tree_of(&events);
        prop_assert_eq!(rows.iter().map(|row| row.count).sum::<u64>(), events.len() as u64 / 2);
        prop_assert!(rows.iter().all(|row| row.min_s >= 0.0 && (0.0..=100.0).contains(&row.self_pct)));
    });
}

#[test]
fn events_come_back_from_a_file_as_they_went_in() {
    let event = (
        any::<(u64, u32, u64, [bool; 3])>(),
        prop::collection::vec(any::<i64>(), 0..Call::MAX_VALUES),
    );
    proptest!(seeded(200), |(chunks in prop::collection::vec(prop::collection::vec(event, 1..30), 1..4))| {
        let (mut bytes, mut builder, mut written) = (Vec::new(), Builder::default(), Vec::new());
        let mut writer = Writer::new(&mut bytes).unwrap();
        for events in &chunks {
            for &((time, id, frame, [is_runnable, is_estimated, is_continued]), ref values) in events {
                let sample = Sample { time: Nanos(time), stack: StackId(id), completeness: Completeness::try_from(id as i32 & 7).unwrap() };
                let wait = Wait { sample, duration: Nanos(frame >> 3), is_runnable, is_estimated, is_continued };
                let call = Call { time: Nanos(time), kind: [CallKind::Enter, CallKind::Unwound][usize::from(is_runnable)], function: FunctionId(id), frame, values };
                builder.sample(ThreadId(1), sample);
                builder.wait(ThreadId(1), wait);
                builder.call(ThreadId(1), call);
                written.push((sample, wait, call));
            }
            writer.write(&builder.take()).unwrap();
        }
        drop(writer);
        let mut reader = Reader::new(&bytes[..]).unwrap();
        let chunks: Vec<_> = std::iter::from_fn(|| reader.next_chunk().unwrap()).collect();
        let read = chunks.iter().flat_map(|chunk| chunk.samples[0].iter().zip(chunk.waits[0].iter()).zip(chunk.calls[0].iter()));
        prop_assert_eq!(read.map(|((sample, wait), call)| (sample, wait, call)).collect::<Vec<_>>(), written);
    });
}

#[test]
fn an_excerpt_has_its_processes_stacks_and_no_others() {
    proptest!(seeded(200), |(samples in prop::collection::vec((0..2u32, prop::collection::vec(0..6u64, 0..6)), 0..40))| {
        let mut builder = builder();
        for (thread, offsets) in &samples {
            let stack = offsets.iter().fold(StackId(0), |caller, &offset| {
                let (location, _) = builder.location(ModuleId(3), offset);
                builder.stack(caller, location)
            });
            builder.sample(ThreadId(*thread), Sample { time: Nanos(1), stack, completeness: Completeness::Complete });
        }
        let (whole, mut tables) = (builder.take(), Tables::default());
        tables.add(&whole);
        let excerpt = Excerpt::default().take(&tables, [&whole], |process| process.rank == Some(1));
        let own: BTreeSet<_> = samples.iter().filter(|(thread, _)| *thread == 1).flat_map(|(_, offsets)| offsets).collect();
        prop_assert_eq!(excerpt.location_offsets.iter().collect::<BTreeSet<_>>(), own);
        let stacks = |chunk: Chunk| {
            let run = Run::of_chunk(Arc::new(chunk), Filter { ranks: vec![1], ..Filter::default() }).unwrap();
            views::stacks::compute(&run).rows.into_iter().map(|row| (row.frames, row.samples)).collect::<BTreeSet<_>>()
        };
        prop_assert_eq!(stacks(excerpt), stacks(whole));
    });
}

/// A chain of functions, each with a frame of one of the kinds that compilers make. The last spins.
fn chain_source(kinds: &[(usize, u32)]) -> String {
    let mut source = "#include <alloca.h>\n#include <stdio.h>\n#include \"burn.h\"\nvolatile int size = 24, sink;\n".to_owned();
    source += "FRAME void f0(void) { puts(\"ready\"); fflush(stdout); for (;;) sink++; }\n";
    for (index, &(kind, bytes)) in (1..).zip(kinds) {
        let frame = [
            String::new(),
            format!("volatile char room[{bytes}]; room[0] = 1; sink = room[0];"),
            format!("volatile char *room = alloca(size + {bytes}); room[0] = 1;"),
            format!(
                "volatile char room[{bytes}] __attribute__((aligned(256))); room[0] = 1; sink = room[0];"
            ),
            format!(
                "volatile char a[size], b[{bytes}] __attribute__((aligned(64))); a[0] = b[0] = 1; sink = a[0];"
            ),
            "__asm__ volatile(\"\" ::: \"rbx\", \"r12\", \"r15\");".into(),
        ];
        writeln!(
            source,
            "FRAME void f{index}(void) {{ {} f{}(); sink++; }}",
            frame[kind],
            index - 1
        )
        .unwrap();
    }
    source + &format!("FRAME int main(void) {{ f{}(); }}\n", kinds.len())
}

#[test]
fn the_bpf_unwinder_the_one_in_user_space_and_gdb_agree() {
    let kinds = prop::collection::vec((0..6usize, 1..3000u32), 10..30);
    let compiler = prop::sample::select(vec![
        "gcc -O2",
        "gcc -O0",
        "gcc -O1 -fno-omit-frame-pointer -static",
        "clang -O2",
        "clang -Os -fno-pic -no-pie",
    ]);
    proptest!(ProptestConfig { max_shrink_iters: 0, ..seeded(5) }, |(kinds in kinds, compiler in compiler)| {
        let scratch = profile();
        std::fs::write(scratch.scratch().join("chain.c"), chain_source(&kinds)).unwrap();
        let build = format!("{compiler} -I {} chain.c -o chain", repository().join("tests/workloads").display());
        run(Command::new("sh").args(["-c", &build]).current_dir(scratch.scratch())).succeeded();
        let target = ready(&mut Command::new(scratch.scratch().join("chain")));
        let [kernel, copy] = ["kernel", "copy"].map(|unwind| {
            let profile = profile();
            profile.attach(&format!("-d 0.3 -F 499 --probes none --unwind {unwind}"), target.pid()).finish().succeeded();
            profile.view("stacks").rows.remove(0)
        });
        prop_assert!(kernel["complete"] == true && kernel["frames"] == copy["frames"], "{} {}", kernel, copy);
        let gdb = run(Command::new("gdb").args(["-nx", "-batch", "-iex", "set debuginfod enabled off", "-ex", "bt", "-p", &target.pid().to_string()])).stdout;
        let witnessed: Vec<_> = gdb.lines().rev().filter(|line| line.starts_with('#')).filter_map(|line| line.split(" (").next()?.rsplit(' ').next()).collect();
        prop_assert!(witnessed.len() == kinds.len() + 2 && frame_names(&kernel).ends_with(&witnessed), "{} {}", gdb, kernel);
    });
}
