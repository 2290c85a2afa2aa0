//! SYNTHETIC recordings, of runs larger than a test machine can make.
//!
//! Each step, every rank computes, exchanges a message with its neighbours in a ring, and reduces.

use std::fs::{self, File};
use std::path::Path;

use bprof_recording::{
    Builder, Call, CallKind, Clock, Completeness, FILE_NAME, Function, FunctionId, Header, Load,
    Module, ModuleId, Nanos, Process, Progress, Sample, StackId, Symbol, SymbolFrame, Thread,
    ThreadId, Ticket, ValueNames, Writer,
};

const PERIOD_NS: u64 = 5_000_000;
const CHUNK_EVENTS: usize = 200_000;
const FUNCTIONS: u64 = 300;
const STACKS: u64 = 2000;
const WORLD: i64 = Call::UNKNOWN + 1;

/// The size of a run.
#[derive(Clone, Copy, Debug)]
pub struct Synthetic {
    /// Its nodes.
    pub nodes: u32,
    /// The ranks on each.
    pub ranks_per_node: u32,
    /// Its steps, each of [`Self::EVENTS_PER_STEP`] entries and exits on every rank.
    pub steps: u64,
    /// The time of a step.
    pub step_ns: u64,
}

impl Synthetic {
    /// Those of four calls.
    pub const EVENTS_PER_STEP: u64 = 8;

    /// Writes a folder for each node under `folder`.
    pub fn write(self, folder: &Path) {
        for node in 0..self.nodes {
            let folder = folder.join(format!("node{node:03}"));
            fs::create_dir_all(&folder).unwrap();
            self.write_node(
                node,
                Writer::new(File::create(folder.join(FILE_NAME)).unwrap()).unwrap(),
            );
        }
    }

    fn write_node(self, node: u32, mut writer: Writer<File>) {
        let (mut builder, size) = (Builder::default(), self.nodes * self.ranks_per_node);
        let (stacks, waiting) = self.describe(node, &mut builder);
        let mut flush = |builder: &mut Builder, time_ns, finished| {
            builder.records().progress =
                Some(Progress { time_ns, finished, ..Progress::default() });
            writer.write(&builder.take()).unwrap();
        };
        let mut random = u64::from(node) + 1;
        for step in 0..self.steps {
            let start = step * self.step_ns;
            for id in 0..self.ranks_per_node {
                let (thread, rank) = (ThreadId(id), node * self.ranks_per_node + id);
                let [next, previous] =
                    [rank + 1, rank + size - 1].map(|peer| i64::from(peer % size));
                // Ranks compute for between 70 and 85% of a step.
                let computed = 70 + u64::from(rank * 7 % 16);
                let calls: [(u64, &[i64], u64, &[i64]); 4] = [
                    (computed, &[WORLD, previous, 0], computed + 1, &[0, 77]),
                    (computed + 1, &[WORLD, 512, 8, 0, next], computed + 2, &[0]),
                    (computed + 2, &[77], 90, &[0, 0, 4096, previous, 0]),
                    (90, &[1, 8], 99, &[0]),
                ];
                for (function, (from, entry, to, exit)) in (0..).zip(calls) {
                    for (kind, percent, values) in
                        [(CallKind::EnterHooked, from, entry), (CallKind::Exit, to, exit)]
                    {
                        let time = Nanos(start + percent * self.step_ns / 100);
                        builder.call(
                            thread,
                            Call {
                                time,
                                kind,
                                function: FunctionId(function),
                                frame: 0x7000,
                                values,
                            },
                        );
                    }
                }
                for tick in start.div_ceil(PERIOD_NS)..(start + self.step_ns).div_ceil(PERIOD_NS) {
                    random =
                        random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                    // A few stacks have most of the samples.
                    let (chance, which) =
                        ((random >> 33) % 100, ((random >> 50) as f64 / 16384.0).powi(6));
                    let stack = if chance < computed {
                        stacks[(which * STACKS as f64) as usize]
                    } else {
                        waiting
                    };
                    builder.sample(
                        thread,
                        Sample {
                            time: Nanos(tick * PERIOD_NS),
                            stack,
                            completeness: Completeness::Complete,
                        },
                    );
                }
            }
            if builder.events() > CHUNK_EVENTS {
                flush(&mut builder, start + self.step_ns, false);
            }
        }
        flush(&mut builder, self.steps * self.step_ns, true);
    }

    /// Gives the stacks of the program's code, and that of waiting in MPI.
    fn describe(self, node: u32, builder: &mut Builder) -> (Vec<StackId>, StackId) {
        let chunk = builder.records();
        chunk.header = Some(Header {
            host: format!("node{node:03}"),
            // Each node's wall clock is a second ahead of the one before.
            started_unix_ns: (1_700_000_000 + u64::from(node)) * 1_000_000_000,
            clock: Some(Clock {
                reference: "node000".into(),
                ahead_ns: i64::from(node) * 1_000_000_000,
                error_ns: 100_000,
            }),
            sample_period_ns: PERIOD_NS,
            command: vec!["synthetic".into()],
            has_waits: true,
            probe_sets: vec!["mpi".into()],
            ..Header::default()
        });
        chunk.tickets.push(Ticket { id: 1, is_world: true, ..Ticket::default() });
        chunk.modules = [(3, "/synthetic"), (4, "/lib/libmpi.so.40")]
            .map(|(id, path)| Module { id, path: path.into(), ..Module::default() })
            .into();
        for id in 0..self.ranks_per_node {
            let (pid, name) = (1000 + id, "synthetic".to_owned());
            let (rank, world_size) =
                (Some(node * self.ranks_per_node + id), Some(self.nodes * self.ranks_per_node));
            chunk.processes.push(Process {
                id,
                pid,
                name: name.clone(),
                rank,
                world_size,
                ..Process::default()
            });
            chunk.threads.push(Thread { id, process: id, tid: pid, name, ..Thread::default() });
            chunk.loads.extend([3, 4].map(|module| Load {
                process: id,
                module,
                is_executable: module == 3,
            }));
        }
        let names = |list: &str| {
            Some(ValueNames {
                values: list.split(' ').map(String::from).collect(),
                ..ValueNames::default()
            })
        };
        for (name, entry, exit) in [
            ("MPI_Irecv", "communicator from from_tag", "error request"),
            ("MPI_Send", "communicator count size tag to", "error"),
            ("MPI_Wait", "request", "cancelled error received source source_tag"),
            ("MPI_Allreduce", "count size", "error"),
        ] {
            let (entry, exit) = (names(entry), names(exit));
            builder.function(Function {
                name: name.into(),
                set: "mpi".into(),
                outermost_only: true,
                entry,
                exit,
                ..Function::default()
            });
        }
        let mut frame = |caller, module, offset, name: String| {
            let (location, is_new) = builder.location(ModuleId(module), offset);
            if is_new {
                let frames =
                    vec![SymbolFrame { function: builder.string(&name), ..SymbolFrame::default() }];
                builder.records().symbols.push(Symbol {
                    location: location.0,
                    frames,
                    ..Symbol::default()
                });
            }
            builder.stack(caller, location)
        };
        let main = frame(StackId(0), 3, FUNCTIONS, "main".into());
        let waiting = frame(main, 4, 0, "PMPI_Wait".into());
        let stacks = (0..STACKS).map(|stack| {
            let functions = (0..12).rev().map(|level| ((stack >> level) * 37 + level) % FUNCTIONS);
            functions.fold(main, |caller, function| {
                frame(caller, 3, function, format!("solver::step_{function}(double*, int)"))
            })
        });
        (stacks.collect(), waiting)
    }
}
