/* A library whose one function is named by -DNAME, with a frame of -DFRAME_BYTES. */
#include "burn.h"

FRAME void NAME(double seconds)
{
	volatile char frame[FRAME_BYTES];

	frame[0] = 0;
	BURN(seconds + frame[0]);
}
