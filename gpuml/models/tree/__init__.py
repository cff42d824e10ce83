"""Single trees, and all that ensembles share with them."""
