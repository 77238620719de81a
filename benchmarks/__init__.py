"""Speed, memory and detection quality, beside the best peers. See docs/benchmarks.md."""
