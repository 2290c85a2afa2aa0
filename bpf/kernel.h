/* The few kernel structures that we read. CO-RE finds each field in the running kernel. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s16 s16;
typedef __s32 s32;
typedef __s64 s64;

#define PAGE_SIZE 4096
#define VM_EXEC 4
#define PROT_EXEC 4

/* Fixed by the x86-64 ABI, so it needs no relocation. */
struct pt_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	u64 orig_ax, ip, cs, flags, sp, ss;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct super_block {
	u32 s_dev;
};

struct timespec64 {
	s64 tv_sec;
	long tv_nsec;
};

struct inode {
	u16 i_mode;
	unsigned int i_nlink;
	struct super_block *i_sb;
	unsigned long i_ino;
	s64 i_size;
	u32 i_generation;
	s64 i_mtime_sec;
	u32 i_mtime_nsec;
};

struct inode___6_7 {
	struct timespec64 __i_mtime;
};

struct inode___5_17 {
	struct timespec64 i_mtime;
};

struct qstr {
	u64 hash_len;
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
};

struct rb_node {
	struct rb_node *rb_right;
	struct rb_node *rb_left;
};

struct rb_root {
	struct rb_node *rb_node;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct mm_struct *vm_mm;
	struct file *vm_file;
	struct rb_node vm_rb;
};

struct maple_tree {
	void *ma_root;
};

struct xol_area {
	unsigned long vaddr;
};

struct uprobes_state {
	struct xol_area *xol_area;
};

typedef struct {
	s64 counter;
} atomic64_t;

typedef struct {
	u64 ctx_id;
	atomic64_t tlb_gen;
	void *vdso;
} mm_context_t;

struct seqcount {
	unsigned int sequence;
};

struct mm_struct {
	struct maple_tree mm_mt;
	struct rb_root mm_rb;
	struct seqcount mm_lock_seq;
	struct file *exe_file;
	unsigned long exec_vm;
	unsigned long start_code, end_code, start_stack;
	unsigned long arg_start, arg_end, env_end;
	mm_context_t context;
	struct uprobes_state uprobes_state;
};

struct mm_struct___6_4 {
	int mm_lock_seq;
};

struct return_instance {
	unsigned long stack;
	unsigned long orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	unsigned long vaddr;
	unsigned long xol_vaddr;
	struct return_instance *return_instances;
};

struct upid {
	int nr;
	void *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[];
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct sched_entity {
	u64 sum_exec_runtime;
};

typedef struct {
	u32 val;
} kuid_t;

struct cred {
	kuid_t euid;
};

struct task_struct {
	int pid;
	int tgid;
	char comm[16];
	unsigned int in_execve : 1;
	struct sched_entity se;
	struct mm_struct *mm;
	struct pid *thread_pid;
	struct task_struct *group_leader;
	struct task_struct *real_parent;
	const struct cred *cred;
	struct signal_struct *signal;
	struct uprobe_task *utask;
	struct files_struct *files;
	unsigned int __state;
	unsigned long nvcsw, nivcsw;
};

struct perf_event_attr {
	u64 sig_data;
};

struct perf_event {
	struct perf_event_attr attr;
};

struct bpf_perf_event_data_kern {
	struct perf_event *event;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

enum dwarf_register { AX, DX, CX, BX, SI, DI, BP, SP, R8, R9, R10, R11, R12, R13, R14, R15 };

/* Copies the general registers to an array, by DWARF number. */
#define LOAD_REGISTERS(to, from)                                                         \
	({                                                                               \
		(to)[AX] = (from)->ax, (to)[DX] = (from)->dx, (to)[CX] = (from)->cx;     \
		(to)[BX] = (from)->bx, (to)[SI] = (from)->si, (to)[DI] = (from)->di;     \
		(to)[BP] = (from)->bp, (to)[SP] = (from)->sp, (to)[R8] = (from)->r8;     \
		(to)[R9] = (from)->r9, (to)[R10] = (from)->r10, (to)[R11] = (from)->r11; \
		(to)[R12] = (from)->r12, (to)[R13] = (from)->r13;                        \
		(to)[R14] = (from)->r14, (to)[R15] = (from)->r15;                        \
	})

#define offset_in_kernel(type, field) __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_BYTE_OFFSET)

static __always_inline bool read_user_word(u64 address, u64 *word)
{
	return bpf_probe_read_user(word, sizeof(*word), (void *)address) == 0;
}
