/*
 * Copies its own code to other memory at the same address, as loaders do for huge pages, and then works.
 *
 *     moved_code anonymous|memfd|part SECONDS
 *
 * With -DLIBRARY it is a library that moves itself, and with -DPROGRAM the program that calls that.
 * With -DPRELOAD it is a library that moves the code of whichever program it is loaded into.
 */
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

#define PAGE 4096ul

void move_and_work(const char *how, double seconds);

#ifndef PROGRAM
static char *start, *end;

static FRAME __attribute__((aligned(PAGE))) void hot_loop(double seconds)
{
	BURN(seconds); /* mark: hot_loop */
}

static int find_own_code(struct dl_phdr_info *file, size_t size, void *unused)
{
	for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum; segment++) {
		size_t address = file->dlpi_addr + segment->p_vaddr;

#ifdef PRELOAD
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && !start) {
#else
		if (segment->p_type == PT_LOAD && (size_t)hot_loop - address < segment->p_memsz) {
#endif
			start = (char *)(address & -PAGE);
			end = (char *)((address + segment->p_memsz + PAGE - 1) & -PAGE);
		}
	}
	return 0;
}

static void move(const char *how)
{
	int file = strcmp(how, "memfd") ? -1 : memfd_create("code", 0);
	size_t size;
	void *copy;

	dl_iterate_phdr(find_own_code, NULL);
	if (!strcmp(how, "part"))
		start = (char *)hot_loop, end = start + PAGE;
	size = end - start;
	if (file >= 0 && ftruncate(file, size))
		abort();
	copy = mmap(NULL, size, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
	memcpy(copy, start, size);
	if (mprotect(copy, size, PROT_READ | PROT_EXEC) ||
	    mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
		abort();
}

#ifdef PRELOAD
#define LIBRARY
static __attribute__((constructor)) void move_the_program(void)
{
	move("anonymous");
}
#endif

FRAME void move_and_work(const char *how, double seconds)
{
	move(how);
	puts("ready");
	fflush(stdout);
#ifdef _OPENMP
#pragma omp parallel num_threads(2)
#endif
	hot_loop(seconds);
}
#endif

#ifndef LIBRARY
FRAME int main(int count, char **arguments)
{
	move_and_work(arguments[1], atof(arguments[2]));
	return 0;
}
#endif
