//! The functions that get probes only in a process that seems to call them.

use bprof_recording::{FunctionId, ModuleId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, Target};
use super::clients::Clients;
use super::matching::Match;
use super::set::{Condition, Functions, ProbeSet};
use crate::files::{AddressSpace, Module};

/// A larger library is not searched for calls, since a process may be paused meanwhile.
pub(super) const MAX_SEARCHED_BYTES: u64 = 32 << 20;

/// What each file passes first to each function. `None` is a value that is worked out as it runs.
pub(super) type FirstArguments = FxHashMap<(ModuleId, FunctionId), FxHashSet<Option<u64>>>;

impl Match {
    /// The `[[function]]` of `set` that asks for it.
    pub(super) fn table<'a>(&self, set: &'a ProbeSet) -> Option<&'a Functions> {
        let is_named = |table: &&Functions| self.aliases.iter().any(|it| table.symbols.matches(it));
        set.functions.iter().find(is_named)
    }
}

/// The condition for the probes of a function of `module`. One that the user named as well has none.
pub(super) fn condition(found: &Match, module: &Module, sets: &[ProbeSet]) -> Option<Condition> {
    let condition = found.only_if.clone()?;
    let is_named_by_user = sets[found.set + 1..].iter().any(|set| {
        set.origin.is_some() && set.applies_to(&module.path, false) && found.table(set).is_some()
    });
    (!is_named_by_user).then_some(condition)
}

impl Catalog<'_> {
    /// Whether the process with the files of `space` meets the condition of a function of `module`.
    pub(super) fn is_used(
        &mut self,
        target: &Target,
        module: &Module,
        space: &AddressSpace,
        clients: &mut Clients,
    ) -> bool {
        let numbers = match &target.only_if {
            None => return true,
            Some(Condition::ImportedOrCheap) if self.bpf.uprobe_multi => return true,
            Some(Condition::Imported | Condition::ImportedOrCheap) => None,
            Some(Condition::CalledWith(numbers)) => Some(numbers),
        };
        let set = &self.sets[target.found.set];
        space.files().into_iter().any(|file| {
            let is_program = Some(file.id) == space.executable;
            // A static program has only the functions that it needs. The set's own libraries have probes.
            let is_client = (is_program && file.id == module.id)
                || (!set.applies_to(&file.path, false) && {
                    let imports = clients.imports(file);
                    target.found.aliases.iter().any(|alias| imports.contains(alias))
                });
            is_client
                && numbers.is_none_or(|numbers| {
                    let mut passed = self.first_arguments(file, target, is_program).into_iter();
                    passed.any(|number| number.map_or(is_program, |it| numbers.contains(&it)))
                })
        })
    }

    fn first_arguments(
        &mut self,
        file: &Module,
        of: &Target,
        is_program: bool,
    ) -> Vec<Option<u64>> {
        if !self.first_arguments.contains_key(&(file.id, of.id)) {
            let size = file.binary.as_ref().and_then(|binary| binary.file().metadata().ok());
            let is_searched = is_program || size.is_some_and(|it| it.len() <= MAX_SEARCHED_BYTES);
            let text = is_searched.then(|| self.text(file)).flatten();
            let is_callee = |name: &str| of.found.aliases.iter().any(|alias| alias == name);
            let calls = text.iter().flat_map(|text| text.calls(is_callee));
            let passed = calls.map(|call| call.constant_passed(0)).collect();
            self.first_arguments.insert((file.id, of.id), passed);
        }
        self.first_arguments[&(file.id, of.id)].iter().copied().collect()
    }
}
