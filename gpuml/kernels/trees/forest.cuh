// The constants of forest.py.
constexpr int LEAF = -1, MISSING_LEFT = 1, IS_SUBSET = 2, IS_REVERSED = 1, SUBSET_WORDS = 8;
