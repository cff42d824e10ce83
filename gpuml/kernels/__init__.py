"""Inner loops, by family. Each primitive has a contract, a CPU body and a CUDA body."""
