//! Split DWARF: the program has a skeleton of each unit, and the rest is in a `.dwo` or a `.dwp` file.

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::{Dwarf, DwarfPackage};

use super::links::path_of;
use super::units::{Unit, Units};
use super::{Context, DebugFiles, DebugProblem, Reader, sections};

/// The units of a `.dwo` file, and the index among them of the one that is wanted.
type SplitUnit = (Box<Units>, usize);

/// The split units of one program, each read on first use.
pub(super) struct SplitUnits {
    files: Option<Box<dyn DebugFiles>>,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    /// By unit of the program.
    loaded: Vec<OnceCell<Option<SplitUnit>>>,
}

impl SplitUnits {
    pub(super) fn new(files: Option<Box<dyn DebugFiles>>, count: usize) -> Self {
        let loaded = std::iter::repeat_with(OnceCell::new).take(count).collect();
        Self { files, package: OnceCell::new(), loaded }
    }

    /// The unit that `skeleton` stands for, which has this index in the program.
    pub(super) fn get(
        &self,
        index: usize,
        skeleton: Unit<'_>,
        context: &Rc<Context>,
    ) -> Option<Unit<'_>> {
        let (units, index) =
            self.loaded[index].get_or_init(|| self.load(skeleton, context)).as_ref()?;
        Some(units.get(*index))
    }

    fn load(&self, skeleton: Unit<'_>, context: &Rc<Context>) -> Option<(Box<Units>, usize)> {
        let skeleton = skeleton.parsed();
        let (id, files) = (skeleton.dwo_id?, self.files.as_ref()?);
        // A file that was compiled again since the link has another id.
        let matching = |dwarf: Dwarf<Reader>| {
            let mut units = Units::parse(dwarf.into(), None, context);
            let index = units.parsed.iter().position(|(unit, _)| unit.dwo_id == Some(id))?;
            units.parsed[index].0.copy_relocated_attributes(&skeleton);
            Some((Box::new(units), index))
        };
        let package = self
            .package
            .get_or_init(|| context.check(sections::package(&files.package()?, &context.budget)));
        let packaged =
            package.as_ref().and_then(|it| context.check(it.find_cu(id, skeleton.dwarf))?);
        packaged.and_then(matching).or_else(|| {
            let name = path_of(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?);
            let folder = path_of(skeleton.comp_dir.as_deref().unwrap_or_default());
            let found = files.split_files(&folder, &name).iter().find_map(|file| {
                let mut dwarf = context.check(sections::split(file, &context.budget))?;
                dwarf.make_dwo(skeleton.dwarf);
                matching(dwarf)
            });
            context.check(found.ok_or(DebugProblem::Missing(name)))
        })
    }
}
