"""The papers' own recipes, kept for comparison with this pack's."""
