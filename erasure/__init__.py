"""Concept erasure: MapRoute and Mosaic in plain torch. Only `erasure.host` imports ComfyUI."""
