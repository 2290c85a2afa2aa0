//! What the names of libraries and functions say about their category.

use super::Category::{self, Gpu, Io, Math, Memory, Mpi, Omp, Others, Pthread, String, System};

/// What a module is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Executable,
    /// A library in no category, which is taken as part of the program.
    Application,
    Library(Category),
    /// The C library, whose functions are of many categories.
    Libc,
}

pub(super) const KERNEL: &str = "[kernel]";

/// The system calls that are I/O, as the kernel names them after `__x64_sys_`, with spaces between.
const IO_SYSTEM_CALLS: &str = "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 \
    copy_file_range sendfile64 splice tee vmsplice sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg \
    open openat openat2 creat close lseek fsync fdatasync msync sync syncfs sync_file_range readahead \
    fadvise64 fallocate truncate ftruncate flock newstat newlstat newfstat newfstatat statx statfs fstatfs \
    access faccessat faccessat2 getdents64 readlink readlinkat unlink unlinkat rename renameat renameat2 \
    mkdir mkdirat rmdir link linkat symlink symlinkat io_submit io_getevents io_pgetevents io_uring_enter";

/// How the file names of each category's libraries begin.
const LIBRARIES: [(Category, &[&str]); 9] = [
    (
        Mpi,
        &[
            "libmpi.",
            "libmpi-",
            "libmpi_",
            "libmpich",
            "libmpifort",
            "libmpicxx",
            "libmpitrampoline",
            "libopen_mpi",
            "libopen-rte",
            "libopen-pal",
            "libompi",
            "mca_",
            "libmca_",
            "libpami",
            "libpsm",
            "libpmi",
            "libucp",
            "libuct",
            "libucs",
            "libucm",
            "libucc",
            "libfabric",
            "libhcoll",
        ],
    ),
    (Omp, &["libgomp", "libomp.", "libomp-", "libiomp5", "libcraymp", "libnvomp"]),
    (
        Gpu,
        &[
            "libamdhip64",
            "libhsa",
            "libamd_comgr",
            "libcuda.",
            "libcudart",
            "libnvidia-",
            "libomptarget",
            "libroctx",
            "libnvToolsExt",
        ],
    ),
    (
        Math,
        &[
            "libm.",
            "libm-",
            "libmvec",
            "libmkl_",
            "libblas",
            "libcblas",
            "libopenblas",
            "libscipy_openblas",
            "libblis",
            "liblapack",
            "libscalapack",
            "libfft",
            "libimf",
            "libsvml",
            "libquadmath",
            "libcraymath",
            "libsci_",
            "libamdlibm",
        ],
    ),
    (Pthread, &["libpthread"]),
    (Memory, &["libtcmalloc", "libjemalloc", "libtbbmalloc", "libmimalloc"]),
    (Io, &["libaio.", "liburing"]),
    (System, &[KERNEL, "[vdso]", "libdl.", "libdl-", "librt.", "librt-"]),
    (Others, &["ld-", "[anonymous]", "[unknown]"]),
];

/// Whole names, then beginnings of names, once [`undecorated`].
const LIBC_FUNCTIONS: [(Category, &[&str], &[&str]); 4] = [
    (Pthread, &[], &["pthread_", "lll_", "futex_", "sem_", "new_sem_", "condvar_"]),
    (
        Memory,
        &["free", "cfree", "brk", "sbrk", "madvise", "mremap", "bcopy", "bzero", "systrim"],
        &[
            "malloc",
            "calloc",
            "realloc",
            "memalign",
            "posix_memalign",
            "aligned_alloc",
            "int_",
            "sysmalloc",
            "tcache_",
            "unlink_chunk",
            "mmap",
            "munmap",
            "memcpy",
            "mempcpy",
            "memmove",
            "memset",
            "wmemset",
        ],
    ),
    (
        String,
        &["atoi", "atol", "atof", "index", "rindex", "bcmp"],
        &["str", "stp", "wcs", "wmem", "memcmp", "memchr", "memrchr", "rawmemchr", "memmem"],
    ),
    (
        Io,
        &[
            "puts", "putc", "putchar", "getc", "getline", "getdelim", "creat", "creat64", "stat",
            "stat64", "statx", "unlink", "unlinkat", "tee", "sync", "syncfs", "access", "flock",
            "rmdir",
        ],
        &[
            "IO_",
            "read",
            "write",
            "pread",
            "pwrite",
            "open",
            "close",
            "lseek",
            "fsync",
            "fdatasync",
            "fopen",
            "fclose",
            "fread",
            "fwrite",
            "fflush",
            "fseek",
            "ftell",
            "fget",
            "fput",
            "fstat",
            "printf",
            "fprintf",
            "vfprintf",
            "scanf",
            "fscanf",
            "vfscanf",
            "aio_",
            "lio_listio",
            "copy_file_range",
            "send",
            "recv",
            "splice",
            "vmsplice",
            "msync",
            "sync_file_range",
            "fallocate",
            "posix_fallocate",
            "posix_fadvise",
            "truncate",
            "ftruncate",
            "lstat",
            "xstat",
            "fxstat",
            "lxstat",
            "faccessat",
            "getdents",
            "rename",
            "mkdir",
        ],
    ),
];

pub(super) fn kind_of(file_name: &str) -> Kind {
    if starts_with_any(file_name, &["libc.", "libc-"]) {
        return Kind::Libc;
    }
    let found = LIBRARIES.iter().find(|(_, beginnings)| starts_with_any(file_name, beginnings));
    found.map_or(Kind::Application, |&(category, _)| Kind::Library(category))
}

/// The runtime that a function of a statically linked executable belongs to.
pub(super) fn runtime_named(function: &str) -> Option<Category> {
    if starts_with_any(
        function,
        &["MPI", "PMPI", "PMI", "mpi_", "pmpi_", "pmi_", "pmix_", "ompi_", "opal_", "mca_"],
    ) {
        return Some(Mpi);
    }
    if starts_with_any(function, &["libcudart_static_", "cudart::", "__cudart"]) {
        return Some(Gpu);
    }
    starts_with_any(function, &["kmp", "__kmp", "gomp", "GOMP", "mpcomp"]).then_some(Omp)
}

pub(super) fn of_libc_function(function: &str) -> Option<Category> {
    let name = undecorated(function);
    // These run the program's callbacks, or are at the bottom of every thread.
    if starts_with_any(name, &["pthread_once", "pthread_kill"]) {
        return None;
    }
    let found = LIBC_FUNCTIONS
        .iter()
        .find(|(_, names, beginnings)| names.contains(&name) || starts_with_any(name, beginnings));
    found.map(|&(category, ..)| category)
}

/// Whether a function of the kernel is an I/O system call, or the root of a thread of io_uring's.
pub(super) fn is_kernels_io(function: &str) -> bool {
    let call = ["__x64_sys_", "__do_sys_", "ksys_"].iter().find_map(|it| function.strip_prefix(it));
    call.is_some_and(|call| IO_SYSTEM_CALLS.split(' ').any(|known| known == call))
        || matches!(function, "io_wq_worker" | "io_wqe_worker" | "io_sq_thread")
}

/// `__GI___libc_free` is `free`.
fn undecorated(function: &str) -> &str {
    let prefixes = ["GI_", "libc_", "isoc99_", "isoc23_"];
    let name = function.trim_start_matches('_');
    prefixes.iter().fold(name, |name, prefix| {
        name.strip_prefix(prefix).unwrap_or(name).trim_start_matches('_')
    })
}

fn starts_with_any(name: &str, beginnings: &[&str]) -> bool {
    beginnings.iter().any(|beginning| name.starts_with(beginning))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libc_functions_are_known_under_their_inner_names() {
        assert_eq!(of_libc_function("__GI___libc_free"), Some(Memory));
        assert_eq!(of_libc_function("_int_free"), Some(Memory));
        assert_eq!(of_libc_function("__memset_avx2_unaligned_erms"), Some(Memory));
        assert_eq!(of_libc_function("__strlen_evex"), Some(String));
        assert_eq!(of_libc_function("_IO_new_file_xsputn"), Some(Io));
        assert_eq!(of_libc_function("___pthread_mutex_lock"), Some(Pthread));
        assert_eq!(of_libc_function("start_thread"), None);
        assert_eq!(of_libc_function("__libc_start_main"), None);
    }

    #[test]
    fn a_library_is_known_by_its_whole_stem() {
        assert_eq!(kind_of("libmpi.so.40.30.4"), Kind::Library(Mpi));
        assert_eq!(kind_of("libgomp-a34b3233.so.1"), Kind::Library(Omp));
        assert_eq!(kind_of("libmpiwrapper_of_mine.so"), Kind::Application);
        assert_eq!(kind_of("libcurl.so.4"), Kind::Application);
        assert_eq!(kind_of("libmd.so.0"), Kind::Application);
    }
}
