//! All the rules of one file, by file offset.

use std::ops::Range;

use super::{Rule, RuleKind, eh_frame};
use crate::{Address, Binary, Error, FileOffset, SymbolKind, x86};

/// Four times the rows of LLVM. Code past the limit has no rules.
const MAX_ROWS: usize = 8 << 20;
/// The most code without `.eh_frame` that is analysed in one file.
const MAX_INFERRED_BYTES: u64 = 64 << 20;
const WINDOW_BYTES: u64 = 256 << 10;

/// A rule that holds from `start` up to the next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// A file offset. Code beyond 4 GiB has no rules.
    pub start: u32,
    /// How to find the caller.
    pub rule: Rule,
}

/// The rules and function bounds of one file.
#[derive(Debug)]
pub struct UnwindTable {
    rows: Vec<Row>,
    functions: Vec<Range<Address>>,
}

impl Default for UnwindTable {
    /// The table of a file about which nothing is known.
    fn default() -> Self {
        Self { rows: vec![Row { start: 0, rule: Rule::default() }], functions: Vec::new() }
    }
}

impl UnwindTable {
    /// Compiles `.eh_frame`, and works out rules from the instructions where it has none.
    pub fn compile(binary: &Binary) -> Result<Self, Error> {
        let mut table = Self::default();
        eh_frame::for_each_function(binary, |function, rules| table.add(binary, function, rules))?;
        table.functions.sort_unstable_by_key(|function| function.start);

        let mut budget = MAX_INFERRED_BYTES;
        let mut starts = None;
        // Most gaps are a few bytes of padding, and one read serves thousands of them.
        let (mut window_start, mut window) = (0, Vec::new());
        for gap in table.gaps(binary) {
            let len = budget.min(gap.end - gap.start);
            if gap.start + len > window_start + window.len() as u64 {
                (window_start, window) = (
                    gap.start,
                    binary.read(Address(gap.start), len.max(WINDOW_BYTES)).unwrap_or_default(),
                );
            }
            let code = &window[(gap.start - window_start) as usize..];
            let code = &code[..code.len().min(len as usize)];
            budget -= len;
            if !x86::is_padding(code) {
                let starts = starts.get_or_insert_with(|| function_starts(binary));
                x86::infer_rules(code, gap.start, starts, |function, rules| {
                    table.add(binary, function, rules);
                });
            }
        }

        table.functions.sort_unstable_by_key(|function| function.start);
        // The end of one function and the start of the next share an offset; the start must win.
        table.rows.sort_by_key(|row| (row.start, row.rule.kind != RuleKind::Missing));
        table.rows.dedup_by(|later, earlier| {
            let same_start = later.start == earlier.start;
            if same_start {
                earlier.rule = later.rule;
            }
            same_start
        });
        table.rows.dedup_by_key(|row| row.rule);
        table.rows.shrink_to_fit();
        Ok(table)
    }

    /// The rows in order. The first starts at 0.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The rule for the instruction at `offset`.
    pub fn rule_at(&self, offset: FileOffset) -> Rule {
        let after = self.rows.partition_point(|row| u64::from(row.start) <= offset.0);
        self.rows[after - 1].rule
    }

    /// The bounds of the function, or part of one, that holds `address`.
    pub fn function_at(&self, address: Address) -> Option<Range<Address>> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after].last().filter(|function| function.contains(&address)).cloned()
    }

    fn add(&mut self, binary: &Binary, function: Range<u64>, rules: &[(u64, Rule)]) {
        let Some(base) = binary.offset_of(Address(function.start)) else { return };
        if self.rows.len() + rules.len() >= MAX_ROWS {
            return;
        }
        let row = |&(address, rule): &(u64, Rule)| {
            let start = base.0.checked_add(address - function.start)?.try_into().ok()?;
            Some(Row { start, rule })
        };
        if binary.is_program() && binary.entry().0 == function.start {
            self.rows.extend(row(&(function.start, Rule::of(RuleKind::Outermost))));
        } else {
            self.rows.extend(rules.iter().filter_map(row));
        }
        self.rows.extend(row(&(function.end, Rule::default())));
        self.functions.push(Address(function.start)..Address(function.end));
    }

    /// The code that no function covers so far.
    fn gaps(&self, binary: &Binary) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut functions = self.functions.iter().peekable();
        let mut covered = 0;
        for code in binary.code_ranges() {
            covered = code.start.max(covered);
            while let Some(function) = functions.next_if(|function| function.start.0 < code.end) {
                gaps.push(covered..function.start.0);
                covered = covered.max(function.end.0);
            }
            gaps.push(covered..code.end);
            covered = covered.max(code.end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

fn function_starts(binary: &Binary) -> Vec<u64> {
    let symbols = binary.symbols().unwrap_or_default();
    let functions = symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function);
    let mut starts: Vec<_> =
        functions.map(|symbol| symbol.address.0).chain([binary.entry().0]).collect();
    starts.sort_unstable();
    starts
}
