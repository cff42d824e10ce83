"""Primitives of image compression and inpainting."""
