"""What all CUDA bodies share: the launcher and the common header."""
