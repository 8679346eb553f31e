"""Mosaic: one erasure LoRA for each concept, blended by velocity masks while sampling.

To follow a sampling run, read `plan`, `sampling` and `blend`. To follow training, start at `training`.
"""
