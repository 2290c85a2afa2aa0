//! Which of several names for one function people write.

use super::Symbol;

/// The C library keeps these for old programs. Each is shorter than the standard name of the same code.
const OBSOLETE: [&str; 12] = [
    "bcmp", "drem", "dremf", "dreml", "gamma", "gammaf", "gammal", "index", "rindex", "pow10",
    "pow10f", "pow10l",
];

/// The alias that people write sorts first.
///
/// Libraries make their other names by adding to that one (`__libc_malloc`, `expf32x`, `fopen64`,
/// `PMPI_Send`, `dgemm_`), or by writing it in capitals (`DGEMM`).
pub fn obscurity(symbol: &Symbol) -> impl Ord + use<> {
    let name = symbol.name.as_str();
    let is_mangled = name.starts_with("_Z") || name.contains("_MOD_");
    let underscores = if is_mangled { 0 } else { name.len() - name.trim_start_matches('_').len() };
    let capitals = name.bytes().filter(u8::is_ascii_uppercase).count();
    (underscores, OBSOLETE.contains(&name), symbol.is_local, name.len(), capitals, name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Address, SymbolKind};

    #[test]
    fn the_name_that_people_write_wins() {
        for aliases in [
            "exp expf32x expf64 __exp",
            "memcmp bcmp __memcmpeq",
            "strchr index",
            "lgamma gamma lgammaf64",
            "free cfree __libc_free",
            "_exit _Exit",
            "pread pread64 __pread64",
            "MPI_Send PMPI_Send",
            "mpi_send MPI_SEND mpi_send_ mpi_send__ pmpi_send_ ompi_send_f",
            "dgemm DGEMM dgemm_ mkl_blas_dgemm",
        ] {
            let symbols = aliases.split(' ').rev().map(|name| Symbol {
                name: name.into(),
                address: Address(0),
                size: 1,
                kind: SymbolKind::Function,
                is_local: false,
            });
            let best = symbols.min_by_key(obscurity).unwrap();
            assert_eq!(Some(best.name.as_str()), aliases.split(' ').next());
        }
    }
}
