// Calls functions with every kind of C++ name, each a different number of times.
#include <string>

#include "burn.h"

#define WORK BURN(0.004)

namespace physics {

template <typename Number> struct Grid {
    template <typename Value> FRAME void fill(Value) { WORK; }
    FRAME void operator()(int, int) const { WORK; }
    FRAME void operator*(int) { WORK; }
    FRAME void operator<<(int) { WORK; }
};

FRAME std::string label() {
    WORK;
    return "";
}

FRAME void copy(double *) { WORK; }
FRAME void copy(double **) { WORK; }

namespace {
FRAME void hidden(int) { WORK; }
}

}

// The compiler makes a copy of this for the constant.
static __attribute__((noinline)) void cloned(int count, int) {
    while (count--)
        WORK;
}

FRAME void fill() { WORK; }

FRAME void region() {
#pragma omp parallel num_threads(1)
    WORK;
}

#define TIMES(count) for (volatile int left = count; left > 0; left = left - 1)

int main(int count, char **) {
    physics::Grid<double> grid;
    auto lambda = [](int) FRAME { WORK; };
    TIMES(1) grid.fill(1);
    TIMES(2) grid(0, 0);
    TIMES(3) grid * 1;
    TIMES(4) grid << 1;
    TIMES(5) physics::label();
    TIMES(6) physics::copy((double *)nullptr);
    TIMES(7) physics::copy((double **)nullptr);
    TIMES(8) physics::hidden(0);
    TIMES(9) cloned(1, count);
    TIMES(10) lambda(0);
    TIMES(11) fill();
    TIMES(12) region();
}
