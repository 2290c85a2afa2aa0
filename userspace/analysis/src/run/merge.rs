//! Appends one node's tables to the run's. Every id is checked here, so that views need not.

use std::ops::Range;
use std::sync::Arc;

use bprof_recording::{Chunk, Nanos, StackId, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::Recorded;
use super::{
    EventCount, Filter, Frame, Location, Module, Node, Process, Routine, Run, SampleCount, Stack,
    Thread, WaitCount, World,
};

/// Several times what the profiler records. It bounds the work that one sample can cause.
const MAX_STACK_DEPTH: u32 = 8192;
/// At one sample a second of CPU time, this still leaves a run of centuries within 64 bits.
const MAX_PERIOD_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Merger {
    run: Run,
    modules: FxHashMap<(String, Vec<u8>), usize>,
    frames: FxHashSet<Arc<Frame>>,
}

impl Merger {
    pub(super) fn new(filter: Filter) -> Self {
        Self { run: Run { filter, ..Run::default() }, ..Self::default() }
    }

    pub(super) fn window(&self) -> Range<Nanos> {
        self.run.filter.window()
    }

    /// Gives `None` if the recording refers to something that it does not define.
    pub(super) fn add(&mut self, recorded: Recorded) -> Option<()> {
        let Recorded {
            source,
            allowance,
            ending,
            chunks,
            all_samples,
            tables,
            processes,
            threads,
            samples,
            waits,
            probe_costs,
            pauses,
            counts: events,
        } = recorded;
        let modules: FxHashMap<u32, usize> = tables
            .modules
            .iter()
            .map(|module| (module.id, self.module(&module.path, &module.build_id, &module.runtime)))
            .collect();
        let first_stack = self.add_stacks(&tables, &modules)?;
        let run = &mut self.run;
        let (node, first_process, first_thread) =
            (run.nodes.len(), run.processes.len(), run.threads.len());
        let process_index =
            |id: u32| Some(first_process + id as usize).filter(|_| (id as usize) < processes.len());

        for (index, record) in processes.values().enumerate() {
            (record.id as usize == index).then_some(())?;
            run.processes.push(Process {
                node,
                record: record.clone(),
                world: World::Only,
                modules: Vec::new(),
                maps: Vec::new(),
                selected_threads: Vec::new(),
            });
        }
        for map in &tables.maps {
            run.processes[process_index(map.process)?].maps.push(map.clone());
        }
        for load in &tables.loads {
            let module = *modules.get(&load.module)?;
            run.processes[process_index(load.process)?].modules.push(module);
            run.modules[module].is_executable |= load.is_executable;
        }
        let mut counts = FxHashMap::<u32, u32>::default();
        for (index, record) in threads.into_values().enumerate() {
            (record.id as usize == index).then_some(())?;
            let (process, count) =
                (process_index(record.process)?, counts.entry(record.process).or_default());
            let number = std::mem::replace(count, *count + 1);
            let probe_cost_ns = probe_costs.get(&record.id).copied().unwrap_or(0);
            let paused_ns = pauses.get(&record.id).copied().unwrap_or(0);
            run.threads.push(Thread {
                process,
                number,
                samples: all_samples.get(&record.id).copied().unwrap_or(0),
                record,
                is_selected: false,
                probe_cost_ns,
                paused_ns,
            });
        }

        let Chunk {
            header,
            progress,
            functions,
            mut notices,
            tickets,
            mut series,
            perf_events,
            ..
        } = tables;
        for process in series.iter_mut().filter_map(|series| series.process.as_mut()) {
            *process = process_index(*process)? as u32;
        }
        for notice in &mut notices {
            notice.process = notice.process.and_then(process_index).map(|index| index as u32);
        }
        let node = Node {
            source,
            allowance,
            header: header.filter(|header| header.sample_period_ns <= MAX_PERIOD_NS)?,
            progress: progress?,
            ending,
            chunks,
            samples: all_samples.values().sum(),
            notices,
            series,
            perf_events,
            tickets: tickets.into_iter().map(|ticket| (ticket.id, ticket)).collect(),
            threads: first_thread..run.threads.len(),
            functions: run.functions.len()..run.functions.len() + functions.len(),
            stacks: first_stack..u32::try_from(run.stacks.len()).ok()?,
        };
        let indices = |thread, stack: StackId| {
            Some((
                node.thread(thread)?,
                if stack.0 == 0 { None } else { Some(node.stack(stack.0)?) },
            ))
        };
        for ((thread, stack, completeness), count) in samples {
            let ((thread, stack), ns) =
                (indices(thread, stack)?, count * node.header.sample_period_ns);
            run.samples.push(SampleCount { thread, stack, completeness, count, ns });
        }
        for ((thread, stack, completeness, is_runnable), totals) in waits {
            let (thread, stack) = indices(thread, stack)?;
            run.waits.push(WaitCount { thread, stack, completeness, is_runnable, totals });
        }
        for ((thread, stack, event), weight) in events {
            let ((thread, stack), event) = (indices(thread, stack)?, event as usize);
            let is_wanted = event < node.perf_events.len();
            run.counts.extend(is_wanted.then_some(EventCount {
                node: run.nodes.len(),
                thread,
                event,
                stack,
                weight,
            }));
        }
        run.functions.extend(functions);
        run.nodes.push(node);
        Some(())
    }

    pub(super) fn finish(self) -> Run {
        self.run
    }

    fn module(&mut self, path: &str, build_id: &[u8], runtime: &str) -> usize {
        *self.modules.entry((path.into(), build_id.into())).or_insert_with(|| {
            let name = path.rsplit('/').next().unwrap_or(path).into();
            self.run.modules.push(Module {
                path: path.into(),
                name,
                build_id: build_id.into(),
                is_executable: false,
                runtime: runtime.into(),
            });
            self.run.modules.len() - 1
        })
    }

    /// Returns the index of the node's first stack.
    fn add_stacks(&mut self, tables: &Chunk, modules: &FxHashMap<u32, usize>) -> Option<u32> {
        let first_location = u32::try_from(self.run.locations.len()).ok()?;
        self.add_locations(tables, modules)?;
        let first_stack = u32::try_from(self.run.stacks.len()).ok()?;
        let mut depths = Vec::<u32>::new();
        for (index, (&distance, &location)) in
            (0u32..).zip(tables.stack_callers.iter().zip(&tables.stack_locations))
        {
            let caller = index.checked_sub(distance);
            let depth =
                caller.map_or(Some(0), |caller| depths.get(caller as usize).map(|depth| depth + 1));
            depths.push(depth.filter(|&depth| depth < MAX_STACK_DEPTH)?);
            let location = first_location
                .checked_add(location)
                .filter(|&index| (index as usize) < self.run.locations.len())?;
            self.run
                .stacks
                .push(Stack { caller: caller.map(|caller| caller + first_stack), location });
        }
        Some(first_stack)
    }

    fn add_locations(&mut self, tables: &Chunk, modules: &FxHashMap<u32, usize>) -> Option<()> {
        let strings: Vec<Arc<str>> =
            tables.strings.iter().map(|text| text.as_str().into()).collect();
        let string = |id: u32| strings.get(id.checked_sub(1)? as usize).cloned();
        let symbols: FxHashMap<u32, &Symbol> =
            tables.symbols.iter().map(|symbol| (symbol.location, symbol)).collect();
        let routines =
            tables.routines.iter().map(|routine| Routine::new(routine, string).map(Arc::new));
        let routines = routines.collect::<Option<Vec<_>>>()?;
        for (id, (module, offset)) in
            (0u32..).zip(tables.location_modules.iter().zip(&tables.location_offsets))
        {
            // In a recording that was cut short, the last locations lack their module or their names.
            let module =
                modules.get(module).copied().unwrap_or_else(|| self.module("[unknown]", &[], ""));
            let unnamed =
                Frame { module: self.run.modules[module].name.clone(), ..Frame::default() };
            let mut frames = Vec::new();
            let symbol = symbols.get(&id);
            let routine = symbol
                .and_then(|symbol| routines.get((symbol.routine as usize).checked_sub(1)?))
                .cloned();
            let innermost_loop =
                symbol.and_then(|symbol| (symbol.innermost_loop as usize).checked_sub(1)).filter(
                    |&index| routine.as_ref().is_some_and(|routine| index < routine.loops.len()),
                );
            for frame in symbol.iter().flat_map(|symbol| &symbol.frames) {
                let (function, file, line) = (
                    string(frame.function)?,
                    string(frame.file),
                    Some(frame.line).filter(|&line| line > 0),
                );
                frames.push(self.frame(Frame {
                    function,
                    file,
                    line,
                    inlined: !frames.is_empty(),
                    ..unnamed.clone()
                }));
            }
            if frames.is_empty() {
                frames.push(self.frame(Frame {
                    function: format!("{}+{offset:#x}", unnamed.module).into(),
                    ..unnamed
                }));
            }
            let recorded = symbol.iter().flat_map(|symbol| &symbol.frames);
            self.run.locations.push(Location {
                linker_names: recorded.map(|frame| string(frame.linker_name)).collect(),
                module,
                offset: *offset,
                frames,
                routine,
                innermost_loop,
            });
        }
        Some(())
    }

    /// Equal frames share one allocation, so views can tell them apart by address.
    fn frame(&mut self, frame: Frame) -> Arc<Frame> {
        self.frames.get(&frame).cloned().unwrap_or_else(|| {
            let shared = Arc::new(frame);
            self.frames.insert(shared.clone());
            shared
        })
    }
}
