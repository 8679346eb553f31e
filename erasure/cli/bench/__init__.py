"""Both papers' benchmarks, and CoME-Bench's curation, on the machinery of a batch."""
