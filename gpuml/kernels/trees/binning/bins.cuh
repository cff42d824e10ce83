constexpr int N_BINS = 256, MISSING_BIN = 255;
