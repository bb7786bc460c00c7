"""asv's benchmarks, `KernelBenchmark` among them."""
