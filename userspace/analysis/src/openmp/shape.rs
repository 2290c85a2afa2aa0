//! How a sampled stack runs through the runtime.

use crate::Category;

/// A stretch of a stack that goes into the runtime, and perhaps out again into the program.
#[derive(Clone, Copy, Default)]
pub(super) struct Passage {
    /// The stack at the runtime's outermost frame, and whether the program's code called that.
    pub(super) runtime: Option<(u32, bool)>,
    /// The stack at the first frame of the program's after it.
    pub(super) body: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub(super) outer: Passage,
    /// The next one. A region is there if the outer one leads to a task outside any region.
    pub(super) inner: Passage,
    /// Whether the runtime was the last of the two to be entered.
    pub(super) is_in_runtime: bool,
    has_program: bool,
}

impl Shape {
    /// The shape of `stack`, which has one more frame, of this category.
    pub(super) fn with_frame(mut self, stack: u32, category: Category) -> Self {
        let passage = if self.outer.body.is_some() { &mut self.inner } else { &mut self.outer };
        match category {
            Category::Omp => {
                passage.runtime.get_or_insert((stack, self.has_program));
                self.is_in_runtime = true;
            }
            Category::Binary | Category::Math => {
                passage.body = passage.body.or(passage.runtime.map(|_| stack));
                (self.is_in_runtime, self.has_program) = (false, true);
            }
            _ => {}
        }
        self
    }
}
