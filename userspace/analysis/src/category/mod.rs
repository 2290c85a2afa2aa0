//! Which kind of work a sample was doing. `docs/reports.md` states the rule.

mod names;

use std::cell::OnceCell;

use serde::Serialize;

use crate::Run;
use crate::run::{Location, Module};
use names::{KERNEL, Kind};

/// A kind of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are those of the columns")]
pub enum Category {
    Binary,
    Mpi,
    Omp,
    Gpu,
    Math,
    System,
    Pthread,
    Io,
    String,
    Memory,
    #[default]
    Others,
}

impl Category {
    /// All of them, in the order of the columns.
    pub const ALL: [Self; 11] = [
        Self::Binary,
        Self::Mpi,
        Self::Omp,
        Self::Gpu,
        Self::Math,
        Self::System,
        Self::Pthread,
        Self::Io,
        Self::String,
        Self::Memory,
        Self::Others,
    ];

    /// The name for a heading.
    pub fn title(self) -> &'static str {
        [
            "Binary", "MPI", "OMP", "GPU", "Math", "System", "Pthread", "IO", "String", "Memory",
            "Others",
        ][self as usize]
    }

    pub(crate) fn is_runtime(self) -> bool {
        matches!(self, Self::Mpi | Self::Omp | Self::Gpu)
    }
}

pub(crate) fn is_openmp_library(module: &Module) -> bool {
    kind_of(module) == Kind::Library(Category::Omp)
}

/// A library of another category that has a runtime linked in, as some math libraries have, keeps its own.
fn kind_of(module: &Module) -> Kind {
    match (names::kind_of(&module.name), &*module.runtime) {
        _ if module.is_executable => Kind::Executable,
        (Kind::Application, "mpi") => Kind::Library(Category::Mpi),
        (Kind::Application, "openmp") => Kind::Library(Category::Omp),
        (kind, _) => kind,
    }
}

/// Sorts the modules and the samples of a run into categories.
pub(crate) struct Classifier<'a> {
    run: &'a Run,
    kinds: Vec<Kind>,
    /// The runtimes that no library provides, and that the executable may therefore contain.
    linked_in: Vec<Category>,
    /// By stack.
    known: Vec<OnceCell<Category>>,
}

impl<'a> Classifier<'a> {
    pub(crate) fn new(run: &'a Run) -> Self {
        let kinds: Vec<_> = run.modules.iter().map(kind_of).collect();
        let linked_in = [Category::Mpi, Category::Omp]
            .into_iter()
            .filter(|&runtime| !kinds.contains(&Kind::Library(runtime)))
            // CUDA's runtime is linked in by default, beside its driver.
            .chain([Category::Gpu])
            .collect();
        let mut classifier =
            Self { run, kinds, linked_in, known: vec![OnceCell::new(); run.stacks.len()] };
        classifier.adopt_transports();
        classifier
    }

    pub(crate) fn of_module(&self, module: usize) -> Category {
        match self.kinds[module] {
            Kind::Executable | Kind::Application => Category::Binary,
            Kind::Library(category) => category,
            Kind::Libc => Category::System,
        }
    }

    pub(crate) fn of_stack(&self, stack: Option<u32>) -> Category {
        let Some(index) = stack else { return Category::Others };
        *self.known[index as usize].get_or_init(|| self.sort(stack))
    }

    fn sort(&self, stack: Option<u32>) -> Category {
        let frames = self.run.locations_of(stack);
        let Some(leaf) = frames.clone().next() else { return Category::Others };
        // Work for the program is not the runtime's, though the runtime called it.
        let is_work = |category| matches!(category, Category::Binary | Category::Math);
        let callers = frames
            .clone()
            .map(|location| self.of_frame(location))
            .take_while(|&category| !is_work(category));
        if let Some(runtime) = callers.clone().find(|category| category.is_runtime()) {
            return runtime;
        }
        if callers.clone().any(|category| category == Category::Pthread) {
            return Category::Pthread;
        }
        if self.is_kernels_io(stack) {
            return Category::Io;
        }
        // The C library's inner functions are known by the one that the program called.
        let in_libc = frames.take_while(|location| self.kinds[location.module] == Kind::Libc);
        in_libc
            .filter_map(|location| names::of_libc_function(location.function()))
            .next()
            .unwrap_or_else(|| self.of_frame(leaf))
    }

    /// Whether the kernel is at work for an I/O call. Its own frames tell where the C library has no
    /// part, as in `syscall()` and in io_uring's threads.
    fn is_kernels_io(&self, stack: Option<u32>) -> bool {
        let is_kernel = |location: &&Location| &*self.run.modules[location.module].name == KERNEL;
        let frames = self.run.locations_of(stack);
        let mut in_kernel = frames.clone().take_while(is_kernel).peekable();
        let mut callers = frames.skip_while(is_kernel).map(|location| self.of_frame(location));
        in_kernel.peek().is_some()
            && (in_kernel.any(|location| names::is_kernels_io(location.function()))
                || callers.find(|&caller| caller != Category::System) == Some(Category::Io))
    }

    /// The category of one frame, whoever called it.
    pub(crate) fn of_frame(&self, location: &Location) -> Category {
        match self.kinds[location.module] {
            Kind::Executable => names::runtime_named(location.function())
                .filter(|runtime| self.linked_in.contains(runtime))
                .unwrap_or(Category::Binary),
            Kind::Libc => names::of_libc_function(location.function()).unwrap_or(Category::System),
            _ => self.of_module(location.module),
        }
    }

    /// For each stack, whether it is part of a selected thread's. A launcher's must not count.
    fn used_stacks(&self) -> Vec<bool> {
        let Run { stacks, samples, waits, .. } = self.run;
        let mut used = vec![false; stacks.len()];
        for leaf in
            samples.iter().map(|samples| samples.stack).chain(waits.iter().map(|waits| waits.stack))
        {
            let mut next = leaf;
            while let Some(stack) =
                next.filter(|&stack| !std::mem::replace(&mut used[stack as usize], true))
            {
                next = stacks[stack as usize].caller;
            }
        }
        used
    }

    /// Gives a runtime the libraries that only it called, such as MPI's network transports.
    fn adopt_transports(&mut self) {
        // For each stack, whose code is nearest its top: the program's or a runtime's.
        let mut under = Vec::<Option<Category>>::with_capacity(self.run.stacks.len());
        let mut callers = vec![None; self.kinds.len()];
        for (stack, is_used) in self.run.stacks.iter().zip(self.used_stacks()) {
            let location = &self.run.locations[stack.location as usize];
            let caller = stack.caller.and_then(|caller| under[caller as usize]);
            under.push(match (self.kinds[location.module], self.of_frame(location)) {
                (Kind::Application, _) if is_used => {
                    let seen = &mut callers[location.module];
                    *seen = if caller == Some(Category::Binary) { caller } else { seen.or(caller) };
                    caller
                }
                (_, runtime @ (Category::Mpi | Category::Gpu)) => Some(runtime),
                // OpenMP runs the program's code, not its own.
                (_, Category::Binary | Category::Omp) => Some(Category::Binary),
                _ => caller,
            });
        }
        for (kind, caller) in self.kinds.iter_mut().zip(callers) {
            if let Some(runtime) = caller.filter(|caller| caller.is_runtime()) {
                *kind = Kind::Library(runtime);
            }
        }
    }
}
