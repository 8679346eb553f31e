"""The `erasure` command: clients of ComfyUI's HTTP API."""
