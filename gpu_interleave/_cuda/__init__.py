"""The CUDA executor: choose a kernel for each move, pack its argument, and launch it."""
