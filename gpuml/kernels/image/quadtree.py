"""How a plane is cut into square patches.

A plane is covered by superblocks of 32 x 32 pixels, row after row. Each lists its pixels in Morton
(Z) order, so any patch of its quadtree is one run of the list, and the patch's coefficients take
the same places. Each cell of 4 x 4 pixels has the uint8 label of the patch that covers it:
`level * LABELS_PER_LEVEL + component`, where the patch's side is `CELL_SIDE << level`.
"""

CELL_SIDE, CELL_SIZE = 4, 16
N_LEVELS = 4
SUPERBLOCK_SIDE, SUPERBLOCK_SIZE = 32, 1024
SUPERBLOCK_CELLS = SUPERBLOCK_SIZE // CELL_SIZE
LABELS_PER_LEVEL = 16
