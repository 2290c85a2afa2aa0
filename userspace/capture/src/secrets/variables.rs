//! The environment variables whose values a recording keeps.

use bprof_recording::Setting;

/// How their names begin, separated by spaces.
const PREFIXES: [&str; 8] = [
    // OpenMP, and other runtimes for threads
    "OMP_ GOMP_ KMP_ LIBOMP_ LIBOMPTARGET_ ACC_ TBB_ KOKKOS_ HWLOC_ GFORTRAN_ FORT_BUFFER",
    // MPI, and the layers under it
    "OMPI_ OPAL_ PRTE_ PMI_ PMIX_ MPI_ MPICH_ MPIR_CVAR_ HYDRA_ I_MPI_ MV2_ MVP_ ROMIO_",
    "UCX_ UCC_ HCOLL_ FI_ PSM2_ PSM3_ SHMEM_ NVSHMEM_ GASNET_",
    // GPUs
    "CUDA_ CUBLAS_ CUDNN_ NCCL_ RCCL_ HIP_ HSA_ ROCM_ ROCR_ ROCBLAS_ MIOPEN_ GPU_ ZE_ SYCL_",
    // Math libraries
    "MKL_ OPENBLAS_ GOTO_ BLIS_ FFTW_",
    // Schedulers
    "SLURM_ SLURMD_ SBATCH_ SRUN_ PBS_ LSB_ FLUX_ PALS_",
    // The loader, and the C library
    "LD_ GLIBC_TUNABLES MALLOC_",
    // Our own settings
    "BPFTRACE_PROF_ ROCPROFSYS_ OMNITRACE_",
];
/// How the names of others end.
const SUFFIXES: [&str; 2] = ["_VISIBLE_DEVICES", "_NUM_THREADS"];
/// A name with one of these in it holds other variables or the user's own text, and not a setting.
const CARRIERS: [&str; 10] = [
    "EXPORT",
    "ENV_LIST",
    "ENVARS",
    "SPANK",
    "COMMENT",
    "ARGV",
    "MAIL",
    "PBS_O_",
    "LSB_JOBNAME",
    "SLURM_JOB_EXTRA",
];

/// Decides which variables keep their values.
pub(super) struct Kept {
    /// Those that a setting names, as `%env{NAME}%` or `$env{NAME}`.
    named: Vec<String>,
}

impl Kept {
    pub(super) fn new(settings: &[Setting]) -> Self {
        let keys = settings.iter().flat_map(|setting| setting.value.split("env{").skip(1));
        Self { named: keys.filter_map(|key| Some(key.split_once('}')?.0.into())).collect() }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        let mut prefixes = PREFIXES.iter().flat_map(|group| group.split(' '));
        let bears_on_performance = prefixes.any(|prefix| name.starts_with(prefix))
            || SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        let is_carrier = || CARRIERS.iter().any(|part| name.to_ascii_uppercase().contains(part));
        (bears_on_performance && !is_carrier()) || self.named.iter().any(|named| named == name)
    }
}
