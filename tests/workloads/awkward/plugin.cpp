// Loaded by dlopen. It throws, catches and cancels for a program that imports nothing of the kind.
#include <pthread.h>

#include <stdexcept>

namespace {
struct CountsItsEnd {
	int &ended;
	~CountsItsEnd() { ended++; }
};
}

extern "C" void throw_exception()
{
	throw std::runtime_error("thrown by the plugin");
}

// Counts the exceptions that it caught, and the times that its destructor ran.
extern "C" void catch_exception(void (*function)(), int *caught, int *destroyed)
{
	try {
		CountsItsEnd guard{*destroyed};
		function();
	} catch (const std::runtime_error &) {
		++*caught;
	}
}

extern "C" int cancel_thread(pthread_t thread)
{
	return pthread_cancel(thread);
}
