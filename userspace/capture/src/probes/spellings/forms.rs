//! The ways in which views and people write the name of one function.

use bprof_binary::{LinkerName, demangle, demangle_fortran, without_parameters};
use bprof_recording::fold_brackets;

pub(super) struct Forms {
    /// Each has all the scopes that its language needs.
    names: Vec<String>,
    /// Whether its language takes capitals for small letters.
    pub(super) is_fortran: bool,
    /// Whether it is only a piece of a function, which none but a name with its suffix asks for.
    pub(super) is_piece: bool,
    is_go: bool,
}

impl Forms {
    pub(super) fn of_symbol(symbol: &str, is_go: bool, is_piece: bool) -> Self {
        let mut forms = Self { names: Vec::new(), is_fortran: false, is_piece, is_go };
        let name = LinkerName::parse(symbol, is_go);
        let unmarked = name.unmarked();
        if unmarked != name.source {
            forms.add(demangle(&unmarked).into());
            forms.add_shorter();
        }
        if !is_piece {
            let mut source = Self { names: vec![demangle(name.source).into()], ..forms };
            source.add_language(name);
            (forms.is_fortran, forms.names) =
                (source.is_fortran, [source.names, forms.names].concat());
            forms.add(name.source.into());
        }
        forms.add(symbol.into());
        forms
    }

    /// `name` is `module::procedure` or the like.
    pub(super) fn of_fortran(name: &str) -> Self {
        let mut forms = Self { names: Vec::new(), is_fortran: true, is_piece: false, is_go: false };
        forms.add_fortran(name);
        forms
    }

    pub(super) fn whole(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    /// What may stand between the name and the outer scopes that were left out of it.
    pub(super) fn separators(&self) -> &'static [&'static str] {
        if self.is_go { &[".", "/"] } else { &["::"] }
    }

    fn add(&mut self, name: String) {
        if !self.names.contains(&name) {
            self.names.push(name);
        }
    }

    /// Adds what `change` makes of each form so far.
    fn vary(&mut self, change: impl Fn(&str) -> String) {
        for index in 0..self.names.len() {
            self.add(change(&self.names[index]));
        }
    }

    fn add_language(&mut self, LinkerName { source, suffix }: LinkerName<'_>) {
        // An external procedure ends in an underscore, and gfortran numbers one that is contained.
        let is_contained = suffix.split('.').nth(1).is_some_and(|word| word.parse::<u32>().is_ok());
        let external = source.strip_suffix('_').or(is_contained.then_some(source));
        if self.is_go {
            self.vary(|name| fold_brackets(name, '[', ']', ""));
            self.vary(|name| name.replace(['(', '*', ')'], ""));
        } else if let Some(name) = demangle_fortran(source) {
            self.add_fortran(&name);
        } else if self.names[0].contains([':', '(']) {
            self.vary(|name| without_parameters(name).into());
            self.vary(without_trait);
            self.vary(without_last_template_arguments);
            self.add_shorter();
        } else if let Some(name) = external {
            self.add_fortran(name);
            // Intel's compilers write `module_mp_procedure_` and `host_IP_procedure_`.
            self.add_fortran(&name.replace("_mp_", "::").replace("_IP_", "::"));
        }
    }

    /// What a narrow view leaves of a C++ or Rust name.
    fn add_shorter(&mut self) {
        self.vary(|name| name.replace("(anonymous namespace)::", ""));
        self.vary(without_abi_tags);
        self.vary(|name| fold_brackets(name, '<', '>', ""));
        self.vary(|name| fold_brackets(name, '(', ')', "").replace(" const", ""));
    }

    /// A submodule's procedure goes by the submodule or by its module, and any procedure by itself.
    fn add_fortran(&mut self, name: &str) {
        self.is_fortran = true;
        self.add(name.into());
        let (scope, inner) = name.split_once("::").unwrap_or_default();
        for scope in scope.split('.').filter(|scope| !scope.is_empty()) {
            self.add(format!("{scope}::{inner}"));
        }
        self.add(name.rsplit("::").next().unwrap_or(name).into());
    }
}

/// `label[abi:cxx11]()` is `label()`.
fn without_abi_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    first.into_iter().chain(parts.filter_map(|part| Some(part.split_once(']')?.1))).collect()
}

/// `Grid<double>::fill<int>` is `Grid<double>::fill`, and Rust's `fill::<i32>` is `fill`.
fn without_last_template_arguments(name: &str) -> String {
    let mut depth = 0;
    let opens_last_list = |character| {
        depth += i32::from(character == '>') - i32::from(character == '<');
        depth == 0
    };
    let start = name.ends_with('>').then(|| name.rfind(opens_last_list)).flatten();
    let start = start.filter(|&start| !name[..start].ends_with("operator"));
    start.map_or(name, |start| name[..start].trim_end_matches([' ', ':'])).into()
}

/// Rust's `<Grid as Solver>::run` and `<Grid>::run` are `Grid::run`.
fn without_trait(name: &str) -> String {
    let Some((owner, method)) = name.strip_prefix('<').and_then(|name| name.rsplit_once(">::"))
    else {
        return name.into();
    };
    format!("{}::{method}", owner.split(" as ").next().unwrap_or(owner))
}
