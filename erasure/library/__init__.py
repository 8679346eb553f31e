"""Libraries: folders that hold one trained file for each concept."""
