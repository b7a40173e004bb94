"""What can be checked of the CUDA kernels without a GPU."""
