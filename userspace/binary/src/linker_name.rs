//! What compilers add to a function's symbol when they copy it or split it.

/// Compilers mark a copy or a part with one of these, and often a number, as in `solve.constprop.0`.
const MARKS: [&str; 14] = [
    "abi0",
    "argelim",
    "argprom",
    "clone",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
    "__part",
    "__uniq",
];
/// What GCC, Clang and Intel's compilers call the body of an OpenMP construct.
const OUTLINED: [&str; 4] = ["_omp_fn", "omp_outlined", "omp_task_entry", "DIR.OMP"];
/// The symbol of a Fortran main program, whatever its name is.
const FORTRAN_MAIN: [&str; 3] = ["MAIN__", "MAIN_", "_QQmain"];
/// `17h`, sixteen digits and `E`.
const RUST_HASH_BYTES: usize = 20;

/// A function's symbol, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkerName<'a> {
    /// The symbol of the function in the source.
    pub source: &'a str,
    /// What the compiler added, from its dot on.
    pub suffix: &'a str,
}

/// How much of a source function the code at a symbol is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The function, or a copy of it.
    Whole,
    /// What is left once its first few lines have been inlined into its callers.
    Remainder,
    /// The body of an OpenMP construct, which the runtime calls.
    Outlined,
    /// Code that the program never calls: its unlikely paths, or what picks a copy for the CPU.
    Uncalled,
}

impl<'a> LinkerName<'a> {
    /// In a Go program a dot is part of the name, as in `main.solve`.
    pub fn parse(name: &'a str, is_go: bool) -> Self {
        let (source, suffix) = if is_go {
            name.split_at(name.strip_suffix(".abi0").unwrap_or(name).len())
        } else {
            let from = end_of_inner_dots(name);
            name.split_at(name[from..].find('.').map_or(name.len(), |dot| from + dot))
        };
        Self { source, suffix }
    }

    /// How much of the source function it is.
    pub fn part(self) -> Part {
        let has = |word: &str| self.suffix.split('.').any(|part| part == word);
        if has("cold") || has("__part") || has("resolver") {
            Part::Uncalled
        } else if self.source.is_empty() || OUTLINED.iter().any(|word| self.suffix.contains(word)) {
            Part::Outlined
        } else if has("part") {
            Part::Remainder
        } else {
            Part::Whole
        }
    }

    /// The symbol without the marks of optimizers. What tells an OpenMP body or the copy for one kind of
    /// CPU from the function stays.
    pub fn unmarked(self) -> String {
        let (mut name, mut follows_mark) = (self.source.to_owned(), true);
        for word in self.suffix.split('.').skip(1) {
            let is_number = word.starts_with(|first: char| first.is_ascii_digit());
            follows_mark = (is_number && follows_mark) || MARKS.contains(&word);
            if !follows_mark {
                name.extend([".", word]);
            }
        }
        name
    }

    /// Whether it is a Fortran main program, whose own name only the debug information has.
    pub fn is_fortran_main(self) -> bool {
        FORTRAN_MAIN.contains(&self.source) && self.part() != Part::Outlined
    }
}

/// A submodule's procedure has a dot before `_MOD_` or `_mp_`, and Rust writes `::` as two dots before its hash.
fn end_of_inner_dots(name: &str) -> usize {
    let is_hash = |&at: &usize| name.as_bytes().get(at + RUST_HASH_BYTES - 1) == Some(&b'E');
    let hash = name.starts_with("_ZN").then(|| name.rfind("17h").filter(is_hash)).flatten();
    hash.or_else(|| name.find("_MOD_")).or_else(|| name.find("_mp_")).unwrap_or(0)
}

/// Drops a symbol version, and the suffix of the part that the compiler moved out of the way.
pub fn whole_function(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.split(".cold").next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_compiler_added_is_taken_off() {
        let rust = "_ZN33_$LT$a..B$u20$as$u20$a..Solve$GT$3run17h0123456789abcdefE";
        for (name, is_go, unmarked, part) in [
            ("solve.constprop.0.isra.0", false, "solve", Part::Whole),
            ("solve.avx2", false, "solve.avx2", Part::Whole),
            ("solve.part.0", false, "solve", Part::Remainder),
            ("solve.lto_priv.1.cold", false, "solve", Part::Uncalled),
            ("sweep.3", false, "sweep", Part::Whole),
            ("solve._omp_fn.1.lto_priv.0", false, "solve._omp_fn.1", Part::Outlined),
            (".omp_outlined..3", false, ".omp_outlined..3", Part::Outlined),
            ("__grid.part_MOD_solve.isra.0", false, "__grid.part_MOD_solve", Part::Whole),
            (&format!("{rust}.llvm.123"), false, rust, Part::Whole),
            ("main.cold", true, "main.cold", Part::Whole),
            ("runtime.memmove.abi0", true, "runtime.memmove", Part::Whole),
        ] {
            let parsed = LinkerName::parse(name, is_go);
            assert_eq!((parsed.unmarked().as_str(), parsed.part()), (unmarked, part), "{name}");
        }
    }
}
