"""Image compression and inpainting."""
