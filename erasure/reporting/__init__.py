"""How the pack speaks to its user: errors, progress, and sheets of images."""
