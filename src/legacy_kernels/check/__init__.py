"""For checking a kernel: seeded problems, their float64 answers, and a place to run them."""
