"""The recipe that made the sandbox's weights: `python dev.py sandbox`."""
