/* Names a kernel address, which spares us reading and keeping all of /proc/kallsyms. */
#pragma once

#include "kernel.h"

/* As "function" or "function [module]". An address with no symbol is written as a number. */
char kernel_name[256];

SEC("raw_tp")
int name_kernel_address(u64 *arguments)
{
	static const char format[] = "%ps";
	u64 address = arguments[0];

	return bpf_snprintf(kernel_name, sizeof(kernel_name), format, &address, sizeof(address)) < 0;
}
