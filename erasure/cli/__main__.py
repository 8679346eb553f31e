"""The `erasure` command."""

import argparse
import os
import sys
from pathlib import Path

from ..errors import ErasureError


def main() -> None:
    parser = argparse.ArgumentParser(prog="erasure", description="Concept Erasure for ComfyUI.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="train on the sandbox, erase with both methods, and write a sheet")
    demo.add_argument("--comfyui", type=Path, default=os.environ.get("COMFYUI_PATH"), help="default: COMFYUI_PATH")
    demo.add_argument("--out", type=Path, default=Path("output"), help="where to write (default: output)")
    demo.add_argument("--serve", action="store_true", help="then leave the editor open on the workflow")
    arguments = parser.parse_args()
    if arguments.comfyui is None:
        parser.error("name ComfyUI's folder with --comfyui or COMFYUI_PATH")

    from .demo import run_demo  # imports torch, which --help should not wait for

    try:
        run_demo(arguments.comfyui, arguments.out, arguments.serve)
    except ErasureError as error:
        sys.exit(f"erasure: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
