"""Pictures and depth images, as arrays and as files."""
