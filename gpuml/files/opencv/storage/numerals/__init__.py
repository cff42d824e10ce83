"""Many numbers between text and arrays, exactly. Text lies on the host, so there is no CUDA body.

A template is ASCII text with a control character in the place of each number.
"""

from gpuml.files.opencv.storage.numerals.scanning import PLACE, taken_out
from gpuml.files.opencv.storage.numerals.spelling import DOUBLE, SINGLE, WHOLE, filled_in

__all__ = ["DOUBLE", "PLACE", "SINGLE", "WHOLE", "filled_in", "taken_out"]
