// Usage: stacks - SECONDS. Spends its time under templates, a lambda and a virtual call.
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "burn.h"

namespace physics {

using Fields = std::map<std::string, std::vector<std::pair<double, double>>>;

struct Step {
	virtual void apply(Fields &fields, double seconds) = 0;
	virtual ~Step() = default;
};

struct Relax : Step {
	FRAME void apply(Fields &, double seconds) override
	{
		BURN(seconds);
	}
};

template <typename Real> struct Solver {
	FRAME void run(const std::function<void(Fields &)> &body)
	{
		Fields fields;

		body(fields);
	}
};

}

int main(int, char **argv)
{
	std::unique_ptr<physics::Step> step = std::make_unique<physics::Relax>();

	physics::Solver<double>().run([&](physics::Fields &fields) { step->apply(fields, atof(argv[2])); });
}
