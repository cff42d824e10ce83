"""What all CPU bodies share: compilation, SIMD vectors and the matrix product."""
