/* Sends a string of the current process, such as a kernel's or a range's name. */
#pragma once

#include "handles.h"

#define SHORT_TEXT_BYTES 104
#define LONG_TEXT_BYTES (8 << 10)

/* Whether on_call is sleepable, and so can bring in a page that the program has never touched. */
const volatile bool may_sleep;

/* Gives the length with its NUL, which is `room` if nothing was sent since more is needed. */
static __always_inline long send_text_of_size(u32 ticket, u64 address, const long room)
{
	struct header *event = bpf_ringbuf_reserve(&events, sizeof(*event) + room, 0);
	long len;

	if (!event)
		return -1;
	*event = new_header(EVENT_TEXT, bpf_get_current_task_btf());
	event->place = ticket;
	len = bpf_probe_read_user_str(event + 1, room, (void *)address);
	if (len > 0 && (len < room || room == LONG_TEXT_BYTES))
		bpf_ringbuf_submit(event, wakeup_if_filling());
	else
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
	return len;
}

__noinline long text_ticket(u64 address)
{
	u32 ticket = new_ticket();
	long len;
	u8 byte;

	if (may_sleep)
		bpf_copy_from_user(&byte, 1, (void *)address);
	len = send_text_of_size(ticket, address, SHORT_TEXT_BYTES);
	if (len == SHORT_TEXT_BYTES)
		len = send_text_of_size(ticket, address, LONG_TEXT_BYTES);
	return UNKNOWN_VALUE + (len > 0 ? ticket : 0);
}
