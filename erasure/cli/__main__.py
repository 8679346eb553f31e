"""The `erasure` command. Each subcommand imports its own modules, since some of them wait for torch."""

import argparse
import io
import math
import os
import shlex
import sys
from pathlib import Path

from ..concepts.concept import Concept
from ..concepts.table import read_concept_table, read_keep
from ..reporting.errors import ErasureError
from .batch.backend import Backend
from .batch.run import print_notes, run_batch
from .batch.servers import Servers
from .batch.settings import BatchSettings
from .batch.workflow import Workflow
from .connection import Access
from .headers import VARIABLE, read_headers

_LOCAL_SERVER = "http://127.0.0.1:8188"
_EXTRAS = {"ray": "ray", "matplotlib": "bench", "jinja2": "bench", "transformers": "bench", "torch_fidelity": "bench"}
"""The extra of this package that installs each optional module."""


def _comfyui(arguments: argparse.Namespace) -> Path:
    if arguments.comfyui is None:
        raise ErasureError("Name ComfyUI's folder with --comfyui or COMFYUI_PATH.")
    return arguments.comfyui.absolute()


def _backend(arguments: argparse.Namespace) -> Backend:
    if arguments.ray and arguments.header:
        raise ErasureError("--header is for --server. A Ray cluster starts servers of its own.")
    if not 0 <= arguments.patience < math.inf:
        raise ErasureError("--patience must be a number of seconds, from 0 up.")
    if not arguments.ray:
        headers = read_headers([os.environ.get(VARIABLE, ""), *arguments.header])
        return Servers(arguments.server or [_LOCAL_SERVER], Access(arguments.patience, headers))
    from .batch.cluster import Cluster

    return Cluster(arguments.ray, _comfyui(arguments), shlex.split(arguments.comfyui_args))


def _concepts(path: Path, kind: str = "") -> list[Concept]:
    table = read_concept_table(path, kind)
    print_notes(table.notes, table.unused_columns)
    return table.concepts


def _demo(arguments: argparse.Namespace) -> None:
    from .demo import run_demo

    run_demo(_comfyui(arguments), arguments.out, arguments.serve)


def _batch(arguments: argparse.Namespace) -> None:
    run_batch(arguments.workflow, arguments.rows, arguments.out, _backend(arguments))


def _bench(arguments: argparse.Namespace) -> None:
    from .bench import suites
    from .bench.fid import Fid
    from .bench.methods import METHODS, NONE
    from .bench.run import Bench, run_bench

    if arguments.suite not in suites.SUITES:
        raise ErasureError(f"The suite {arguments.suite!r} is unknown. Choose from {', '.join(suites.SUITES)}.")
    if unknown := {*arguments.methods} - {*METHODS, NONE}:
        raise ErasureError(f"The method {min(unknown)!r} is unknown. Choose from {', '.join(METHODS)}.")
    concepts = _concepts(arguments.concepts)
    keep = read_keep(arguments.keep) if arguments.keep else ()
    cases = suites.cases(arguments.suite, arguments.prompts, concepts, keep, arguments.seeds)
    methods = {name: METHODS[name] for name in arguments.methods if name != NONE}
    folder = arguments.folder or f"{arguments.workflow.stem}-{arguments.concepts.stem}"
    workflow = Workflow.read(arguments.workflow)
    bench = Bench(
        workflow, concepts, arguments.suite, methods, arguments.judge, folder, arguments.references, arguments.clip
    )
    fid = Fid(arguments.real, arguments.fid_model) if arguments.real else None
    run_bench(bench, cases, arguments.out, _backend(arguments), fid)


def _curate(arguments: argparse.Namespace) -> None:
    from .bench.curate import Curator

    concepts = _concepts(arguments.concepts, "object")
    options = {key: getattr(arguments, key) for key in "sizes llm judge references quota seeds rounds".split()}
    hints = read_keep(arguments.hints) if arguments.hints else ()
    curator = Curator(Workflow.read(arguments.workflow), concepts, hints=hints, **options)
    curator.run(arguments.out, _backend(arguments))


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 10000")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    host = argparse.ArgumentParser(add_help=False)
    host.add_argument("--comfyui", type=Path, default=os.environ.get("COMFYUI_PATH"), help="default: COMFYUI_PATH")
    client = argparse.ArgumentParser(add_help=False, parents=[host])
    client.add_argument("workflow", type=Path, help="a workflow, exported in the API's format")
    where = client.add_mutually_exclusive_group()
    where.add_argument("--server", action="append", metavar="URL", help=f"may repeat (default: {_LOCAL_SERVER})")
    where.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster, with --comfyui in one place on every node")
    client.add_argument("--comfyui-args", default="", metavar="TEXT", help="for each ComfyUI that Ray starts")
    client.add_argument(
        "--patience", type=float, default=BatchSettings.patience, metavar="S", help="seconds to wait for a server"
    )
    client.add_argument(
        "--header", action="append", default=[], metavar="'NAME: VALUE'", help=f"or @FILE; may repeat; see {VARIABLE}"
    )
    client.add_argument("--out", type=Path, required=True, help="where to write; the same command resumes there")
    judged = argparse.ArgumentParser(add_help=False, parents=[client])
    judged.add_argument("--concepts", type=Path, required=True, metavar="TABLE", help="a table of concepts")
    judged.add_argument("--judge", required=True, help="sandbox, vlm:FILE, model:FOLDER or likeness:FOLDER")
    judged.add_argument("--references", default="", metavar="FOLDER", help="photos, in the server's input folder")

    parser = argparse.ArgumentParser(prog="erasure", description="Concept Erasure for ComfyUI.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", parents=[host], help="train on the sandbox, erase, and write a sheet")
    demo.add_argument("--out", type=Path, default=Path("output"), help="where to write (default: output)")
    demo.add_argument("--serve", action="store_true", help="then leave the editor open on the workflow")
    demo.set_defaults(run=_demo)

    batch = commands.add_parser("batch", parents=[client], help="run a workflow once for each row of a table")
    batch.add_argument("rows", type=Path, help="a .csv, .tsv, .xlsx or .jsonl table, or a .txt file of prompts")
    batch.set_defaults(run=_batch)

    bench = commands.add_parser("bench", parents=[judged], help="train, draw, judge and report a paper's benchmark")
    bench.add_argument("--suite", required=True, help="come, objects, celebrities, styles or mixed")
    bench.add_argument("--prompts", type=Path, nargs="+", default=[], metavar="JSON", help="come: a file a category")
    bench.add_argument("--keep", type=Path, metavar="FILE", help="names that must stay, one a line")
    bench.add_argument("--methods", nargs="+", default=["maproute"], metavar="NAME", help="default: maproute")
    bench.add_argument("--seeds", type=_count, default=1, help="images for each prompt (default: 1)")
    bench.add_argument("--folder", help="where to train, below erasure-bench/ (default: from the two files' names)")
    bench.add_argument("--clip", default="", metavar="FOLDER", help="a CLIP in models/judges, for the CLIP scores")
    bench.add_argument("--real", type=Path, metavar="FOLDER", help="real images, for FID")
    bench.add_argument("--fid-model", type=Path, metavar="FOLDER", help="a transformers model in Inception's place")
    bench.set_defaults(run=_bench)

    curate = commands.add_parser("curate", parents=[judged], help="write and verify prompts in CoME-Bench's format")
    curate.add_argument("--llm", required=True, help="an instruction-tuned model: a Hugging Face name, or a folder")
    curate.add_argument("--sizes", type=_count, nargs="+", default=[2, 3], help="concepts a scene (default: 2 3)")
    curate.add_argument("--quota", type=_count, default=20, help="prompts for each combination (default: 20)")
    curate.add_argument("--seeds", type=_count, default=3, help="images that must all show the targets (default: 3)")
    curate.add_argument("--rounds", type=_count, default=10, help="the most rounds (default: 10)")
    curate.add_argument("--hints", type=Path, metavar="FILE", help="other things to put into scenes, one a line")
    curate.set_defaults(run=_curate)
    return parser


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console or a pipe may lack the letters of a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    arguments, unknown = parser.parse_known_args()
    if unknown and getattr(arguments, "header", None):  # they may be the rest of a header, and so a secret
        parser.error("some arguments are not recognised. Put quotation marks around each --header.")
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        arguments.run(arguments)
    except ErasureError as error:
        sys.exit(f"erasure: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        sys.exit(f"erasure: This needs {error.name}. Install the pack with its extra [{_EXTRAS[error.name]}].")
    except KeyboardInterrupt:
        print("erasure: Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
