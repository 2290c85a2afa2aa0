/*
 * Finds the mapping that holds an address, in the kernel's own tree.
 *
 * A copy of the mappings kept by user space would always lag fork, exec, dlopen and dlclose, and
 * bpf_find_vma() serves only once per interrupt. We take no lock, so the answer is checked.
 */
#pragma once

#include "kernel.h"

#define MAPLE_MAX_HEIGHT 8
#define MAPLE_LEAF 1
#define MAPLE_ARANGE 3
#define MAPLE_RANGE_PIVOTS 15
#define MAPLE_ARANGE_PIVOTS 9
#define RBTREE_MAX_HEIGHT 36

struct mapping {
	u64 start;
	u64 end;
	u64 offset;
	u64 file; /* A struct file, or 0. */
	bool executable;
};

/*
 * One step down a maple tree. A node is a parent pointer, its pivots, and one slot more than pivots.
 * It is a global function so that the verifier checks it once.
 */
__noinline long maple_child(u64 entry, u64 address)
{
	u64 count = (entry >> 3 & 15) == MAPLE_ARANGE ? MAPLE_ARANGE_PIVOTS : MAPLE_RANGE_PIVOTS;
	u64 *pivots_at = (u64 *)(entry & ~255ul) + 1;
	u64 pivots[MAPLE_RANGE_PIVOTS], child, i;

	if (bpf_probe_read_kernel(pivots, sizeof(pivots), pivots_at))
		return 0;
	for (i = 0; i < MAPLE_RANGE_PIVOTS; i++)
		if (i == count || address <= pivots[i] || (i > 0 && pivots[i] == 0))
			break;
	bpf_probe_read_kernel(&child, sizeof(child), pivots_at + count + i);
	return child;
}

/* Linux 6.1 and later. */
static __always_inline struct vm_area_struct *search_maple_tree(struct mm_struct *mm, u64 address)
{
	u64 entry = (u64)BPF_CORE_READ(mm, mm_mt.ma_root);

	for (int level = 0; level < MAPLE_MAX_HEIGHT && entry; level++) {
		bool is_leaf = (entry >> 3 & 15) == MAPLE_LEAF;

		entry = maple_child(entry, address);
		if (is_leaf)
			return (void *)entry;
	}
	return NULL;
}

static __always_inline struct vm_area_struct *search_rbtree(struct mm_struct *mm, u64 address)
{
	struct rb_node *node = BPF_CORE_READ(mm, mm_rb.rb_node);

	for (int level = 0; level < RBTREE_MAX_HEIGHT && node; level++) {
		struct vm_area_struct *vma = (void *)node - offset_in_kernel(struct vm_area_struct, vm_rb);

		if (address < BPF_CORE_READ(vma, vm_start))
			node = BPF_CORE_READ(node, rb_left);
		else if (address >= BPF_CORE_READ(vma, vm_end))
			node = BPF_CORE_READ(node, rb_right);
		else
			return vma;
	}
	return NULL;
}

/* Fills in the mapping of the current process that holds `address`, or returns 0. */
__noinline int find_mapping(u64 address, struct mapping *mapping)
{
	struct mm_struct *mm = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	struct vm_area_struct *vma;

	if (!mapping || !mm)
		return 0;
	if (bpf_core_field_exists(mm->mm_mt))
		vma = search_maple_tree(mm, address);
	else
		vma = search_rbtree(mm, address);
	if (!vma || BPF_CORE_READ(vma, vm_mm) != mm)
		return 0;
	mapping->start = BPF_CORE_READ(vma, vm_start);
	mapping->end = BPF_CORE_READ(vma, vm_end);
	mapping->offset = BPF_CORE_READ(vma, vm_pgoff) * PAGE_SIZE;
	mapping->file = (u64)BPF_CORE_READ(vma, vm_file);
	mapping->executable = BPF_CORE_READ(vma, vm_flags) & VM_EXEC;
	return mapping->start <= address && address < mapping->end;
}

/*
 * A number that changes whenever the code that `mm` maps does. Linux counts changes of mappings since 6.4.
 * Before that, unmapping or replacing code that has run flushes the TLB, and mapping more adds to exec_vm.
 */
static __always_inline u32 mappings_version(struct mm_struct *mm)
{
	struct mm_struct___6_4 *older = (void *)mm;
	u32 changes;

	if (bpf_core_field_exists(mm->mm_lock_seq.sequence))
		changes = mm->mm_lock_seq.sequence;
	else if (bpf_core_field_exists(older->mm_lock_seq))
		changes = older->mm_lock_seq;
	else
		changes = mm->context.tlb_gen.counter + mm->exec_vm * 0x9e3779b1;
	return (mm->context.ctx_id * 0x9e3779b97f4a7c15ul >> 32) + changes;
}
