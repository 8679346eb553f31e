"""Mosaic: one erasure LoRA for each concept, blended by velocity masks while sampling."""
