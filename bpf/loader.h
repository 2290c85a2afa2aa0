/*
 * Holds a launched process when it has loaded a library that we probe, before any of it runs.
 *
 * The wait here lasts only until user space has stopped the thread with ptrace. It must be short:
 * some kernels hold a lock around this program that attaching other probes needs.
 */
#pragma once

#include "hold.h"

#define MAX_LIBRARIES 4096
#define RT_CONSISTENT 0

/* The dynamic loader's interface to debuggers, from <link.h>. */
struct loader_state {
	u64 version, first_library, breakpoint;
	u32 state;
};

struct loader_library {
	u64 base, name, dynamic, next;
};

/* The first bytes of the names of the libraries to hold for. Sleepable programs cannot use a trie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u64);
	__type(value, u8);
} wanted_libraries SEC(".maps");

/* Set if any library may have a function to trace. */
const volatile bool wants_every_library;

/* The processes whose return probes are safe only for as long as they load no other code. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 12);
	__type(key, u32);
	__type(value, u8);
} guarded SEC(".maps");

/* Whether the last component of the path at `path` begins like a wanted library's name. */
__noinline int is_wanted_library(u64 path)
{
	u64 name = path, prefix = 0;
	char part[64];

	for (u64 done = 0; done < 1024; done += sizeof(part) - 1) {
		long len;

		__builtin_memset(part, 0, sizeof(part));
		len = bpf_probe_read_user_str(part, sizeof(part), (void *)path + done);
		for (u64 i = 0; i < sizeof(part); i++) {
			/* All ones at a slash. With no branch, the verifier has one path to check. */
			s64 is_slash = (u8)(part[i] ^ '/') - 1l;

			barrier_var(is_slash);
			name += (path + done + i + 1 - name) & (is_slash >> 63);
		}
		if (len < (long)sizeof(part))
			break;
	}
	bpf_probe_read_user_str(&prefix, LIBRARY_PREFIX_BYTES + 1, (void *)name);
	return bpf_map_lookup_elem(&wanted_libraries, &prefix) != NULL;
}

struct library_scan {
	u64 next;
	u64 wanted; /* A sum over where the wanted libraries are. */
};

static long scan_one_library(u32 index, struct library_scan *scan)
{
	struct loader_library library;

	if (bpf_probe_read_user(&library, sizeof(library), (void *)scan->next))
		return 1;
	if (wants_every_library || is_wanted_library(library.name))
		scan->wanted += library.dynamic;
	scan->next = library.next;
	return 0;
}

/* Attached at _dl_debug_state. The cookie is the distance from there to _r_debug. */
SEC("uprobe.s")
int on_loader(struct pt_regs *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct header event = new_header(EVENT_HELD, task);
	struct process *process = process_of(task);
	struct library_scan scan = {};
	struct loader_state loader;

	if (!process ||
	    bpf_probe_read_user(&loader, sizeof(loader), (void *)context->ip + bpf_get_attach_cookie(context)) ||
	    loader.state != RT_CONSISTENT)
		return 0;
	scan.next = loader.first_library;
	bpf_loop(MAX_LIBRARIES, scan_one_library, &scan, 0);
	/* New code may import what makes return probes unsafe. A runtime's own plug-ins are exempt. */
	if (scan.wanted != process->wanted_libraries ||
	    (bpf_map_lookup_elem(&guarded, &event.pid) && !BPF_CORE_READ(task, utask, return_instances))) {
		process->wanted_libraries = scan.wanted;
		send_and_wait(&event, sizeof(event));
	}
	return 0;
}
