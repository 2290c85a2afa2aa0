/* Brings an OpenMP runtime into the process that loads it. It starts no thread, so that it may be unloaded. */
__attribute__((noinline)) int square(int number)
{
	return number * number;
}

int sum_of_squares(int last)
{
	int sum = 0;

#pragma omp parallel for num_threads(1) reduction(+ : sum)
	for (int number = 1; number <= last; number++)
		sum += square(number);
	return sum;
}
