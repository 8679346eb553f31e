"""A small drawn world with its own FLUX and an exact judge, in which erasure can be seen and counted."""
