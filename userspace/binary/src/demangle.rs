//! Linker names to source names.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::DemangleOptions;

/// Substitutions let a short C++ name expand exponentially. A longer result stays mangled.
const MAX_DEMANGLED_BYTES: usize = 16 << 10;

/// The name of a C++, Rust or Fortran function as its source spells it; any other name unchanged.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let demangled = rust(name).or_else(|| cpp(name)).or_else(|| demangle_fortran(name));
    demangled.map_or(name.into(), Cow::Owned)
}

/// A demangled name up to its parameter list, which is how people type it.
pub fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opens_last_list = |character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        character == '(' && depth == 0
    };
    name.rfind(opens_last_list).filter(|&start| start > 0).map_or(name, |start| &name[..start])
}

fn rust(name: &str) -> Option<String> {
    // Rust's older scheme is a subset of C++'s, told apart by the hash at its end.
    let hashed = name.rsplit_once("17h").is_some_and(|(_, hash)| hash.len() == 17);
    let demangled = rustc_demangle::try_demangle(name).ok()?;
    (hashed || name.starts_with("_R")).then(|| format!("{demangled:#}"))
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would parse as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok())??;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &DemangleOptions::new().no_return_type()).ok()?;
    // nvcc names the function that launches a kernel after the kernel's mangled name.
    let launched =
        text.0.strip_prefix("__device_stub_").and_then(|name| cpp(name.split('(').next()?));
    Some(launched.map_or(text.0, |kernel| format!("__device_stub__{kernel}")))
}

/// `module::procedure`, or `module.submodule::procedure`, if gfortran or Flang made this name.
pub fn demangle_fortran(name: &str) -> Option<String> {
    let gfortran = name.strip_prefix("__").and_then(|name| name.split_once("_MOD_"));
    gfortran.map(|(module, procedure)| format!("{module}::{procedure}")).or_else(|| flang(name))
}

/// Flang writes names in lower case, each after a capital: M for a module, S for a submodule, F for a
/// host procedure, which has no name if it is the main program, and P for the procedure.
fn flang(name: &str) -> Option<String> {
    let (scopes, procedure) = name.strip_prefix("_Q")?.split_once('P')?;
    let is_known = |letter: char| !letter.is_ascii_uppercase() || "MSF".contains(letter);
    let is_marked = scopes.is_empty() || scopes.starts_with(['M', 'F']);
    (is_marked && scopes.chars().all(is_known)).then_some(())?;
    let scopes = scopes.trim_start_matches('M').replace('S', ".");
    let names = scopes.split('F').filter(|scope| !scope.is_empty()).chain([procedure]);
    Some(names.collect::<Vec<_>>().join("::"))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_parameter_list_is_dropped() {
        assert_eq!(without_parameters("A::operator()(void (*)(int)) const"), "A::operator()");
        assert_eq!(without_parameters("solve"), "solve");
    }

    #[test]
    fn each_language_gets_its_source_name() {
        assert_eq!(
            demangle("_ZN9LAMMPS_NS9PairLJCut7computeEii"),
            "LAMMPS_NS::PairLJCut::compute(int, int)"
        );
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("__solver_MOD_relax"), "solver::relax");
        assert_eq!(demangle("_QMsolverSbodyPrelax"), "solver.body::relax");
        assert_eq!(demangle("_QMsolverFrelaxPsweep"), "solver::relax::sweep");
        assert_eq!(demangle("_QFPsweep"), "sweep");
        assert_eq!(demangle("_QQmain"), "_QQmain");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Znonsense"), "_Znonsense");
    }
}
