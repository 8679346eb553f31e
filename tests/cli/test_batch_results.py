"""What `erasure batch` delivers as done, and for how long that stays valid."""

import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from PIL import Image

from erasure.cli.batch.file_checks import file_fault
from erasure.cli.graph import Graph
from erasure.cli.launch import serve
from erasure.cli.sandbox_graph import read_picture

FORMATS = Path(__file__).parents[1] / "formats"


def colours(prefix):
    graph = Graph()
    image = graph.add("EmptyImage", width=8, height=8, batch_size=1, color=0)
    graph.add("SaveImage", images=image, filename_prefix=prefix(graph))
    return graph


@pytest.mark.parametrize("linked", [False, True])
def test_no_two_jobs_share_a_file_name_and_each_file_has_its_digest_and_time(server, batch, fresh, linked):
    graph = colours(lambda graph: graph.add("PrimitiveString", value=f"{fresh}/x") if linked else f"{fresh}/x")
    batch.save(graph, "EmptyImage.color\n1\n2\n2").run(server.client.url)
    without_counters = {path.name.rsplit("_", 2)[0] for path in (server.home / "output" / fresh).iterdir()}
    assert len(without_counters) == 3
    for row, colour in zip(batch.table(), (1, 2, 2), strict=True):
        path = batch.out / row["files"]
        assert Image.open(path).getpixel((0, 0)) == (0, 0, colour)
        assert row["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert timedelta(0) <= datetime.now(UTC) - datetime.fromisoformat(row["time"]) < timedelta(minutes=5)


@pytest.mark.full
def test_two_servers_with_one_output_folder_give_each_row_its_own_image(comfyui, server, batch, tmp_path):
    """Large images take long enough to save that both servers would pick the same number."""
    graph = colours(lambda _: "shared").nodes
    graph["1"]["inputs"] |= {"width": 1024, "height": 1024}
    batch.save(Graph(graph), "\n".join(["EmptyImage.color", *map(str, range(80))]))
    arguments = ["--base-directory", str(server.home), "--temp-directory", str(tmp_path)]
    with serve(comfyui, tmp_path / "log", arguments) as other:
        assert batch.run(server.client.url, other.url).returncode == 0
    assert [Image.open(batch.out / row["files"]).getpixel((0, 0))[2] for row in batch.table()] == list(range(80))


@pytest.mark.parametrize("output", ["SaveImage", "PreviewImage"])
def test_a_row_whose_file_was_deleted_on_the_server_is_drawn_again(server, batch, output):
    batch.write(1, output=output).run(server.client.url)
    for path in (*server.home.glob("output/x_*.png"), *server.home.glob("temp/*.png"), *batch.out.glob("images/*")):
        path.unlink()
    assert "1 done now" in batch.run(server.client.url).stdout
    batch.assert_whole()


def test_a_row_whose_saver_lists_nothing_fails(server, batch):
    graph = Graph()
    graph.add("ProbeSave", value=graph.add("EmptyImage", width=8, height=8, batch_size=1, color=0))
    done = batch.save(graph, "EmptyImage.color\n1").run(server.client.url)
    assert (batch.statuses(), "ProbeSave listed no file" in done.stderr) == (["failed"], True)


@pytest.mark.parametrize(
    ("suffix", "data", "fault"),
    [
        (".mp4", b"\0\0\0\x18ftypmp42", ""),
        (".mp4", b'{"error": "denied"}', "is no .mp4 file"),
        (".jpg", (FORMATS / "batch-1/out/images/000001-080a9ed4-1.png").read_bytes(), "does not open as a .jpg file"),
        (".json", b'{"cut": ', "does not open as a .json file"),
        (".bin", b"\n<html>", "is a web page, perhaps a gateway's login"),
    ],
    ids=range(5),
)
def test_a_file_must_be_what_its_suffix_says(suffix, data, fault):
    assert file_fault(suffix, data) == fault


@pytest.mark.parametrize("output", ["SaveImage", "PreviewImage"])
def test_a_row_that_an_audit_withheld_says_so_has_no_image_and_is_not_drawn_again(server, graph, batch, output):
    image = graph.decode(graph.sample(graph.encode("x"), steps=12))
    audit = graph.add("ErasureAudit", after=image, judge=graph.add("ErasureSandboxJudge"), names="wolf")
    graph.add("PreviewImage", images=audit)
    graph.add(output, images=audit(1), **({"filename_prefix": "x"} if output == "SaveImage" else {}))
    done = batch.save(graph, "prompt\na wolf at night\na dog at night").run(server.client.url)
    wolf, dog = batch.table()
    assert (wolf["status"], wolf["files"], wolf["error"]) == ("withheld", "", "")
    assert wolf["withheld"] == "ErasureAudit: 1 of 1 withheld (wolf: present)"
    assert (dog["status"], dog["withheld"]) == ("done", "")
    assert read_picture(Image.open(batch.out / dog["files"].split(" | ")[-1])).verdict("dog") == "present"
    assert (done.returncode, "1 done now, 0 done before, 0 failed, 1 withheld" in done.stdout) == (0, True)
    journal = (batch.out / "manifest.jsonl").read_bytes()
    assert "0 done now, 1 done before, 0 failed, 1 withheld" in batch.run(server.client.url).stdout
    assert (batch.out / "manifest.jsonl").read_bytes() == journal


def test_a_row_of_which_an_audit_withheld_one_image_delivers_the_other_and_says_so(server, graph, batch):
    wolf, dog = (graph.decode(graph.sample(graph.encode(f"a {name} at night"), steps=12)) for name in ("wolf", "dog"))
    both = graph.add("ImageBatch", image1=wolf, image2=dog)
    audit = graph.add("ErasureAudit", after=both, judge=graph.add("ErasureSandboxJudge"), names="wolf")
    graph.add("PreviewImage", images=both)
    graph.add("PreviewImage", images=audit(1))
    done = batch.save(graph, "seed\n0").run(server.client.url)
    (row,) = batch.table()
    assert (row["status"], row["withheld"]) == ("done", "ErasureAudit: 1 of 2 withheld (wolf: present)")
    assert [read_picture(Image.open(path)).verdict("wolf") for path in batch.out.glob("images/*")] == ["absent"]
    assert "0 withheld (and some images of 1 done rows)" in done.stdout


def erasing(graph, folder):
    graph.picture(graph.sample(graph.map_route(graph.encode("x"), graph.mappers(f"{folder}/")), steps=12))
    return graph


def changing_history(change):
    """A gateway's rule that changes each finished job's outputs."""

    def rule(call):
        if call.route != "history":
            return None
        history = json.loads(call.forward().body)
        for entry in history.values():
            change(entry)
        return 200, json.dumps(history).encode()

    return rule


def test_equal_rows_get_equal_reports_even_if_the_cache_leaves_one_out(server, gateway, mappers, graph, batch):
    def as_after_an_eviction(entry):
        for node in dict(entry["status"]["messages"])["execution_cached"]["nodes"]:
            if entry["outputs"].get(node, {}).pop("report", None):
                dropped.append(node)

    dropped = []
    batch.save(erasing(graph, mappers.name), "prompt\na wolf at night\na wolf at night")
    for url in (server.client.url, gateway(changing_history(as_after_an_eviction))):
        shutil.rmtree(batch.out, ignore_errors=True)
        batch.run(url)
        first, second = batch.table()
        assert (first["erased"], second["erased"], first["reports"]) == ("wolf", "wolf", second["reports"])
    assert dropped


def test_the_manifest_keeps_every_report_of_a_node_and_lists_what_was_suspected(gateway, batch):
    reports = [{"erased": ["wolf"], "suspected": ["owl"]}, {"erased": ["fox", "wolf"], "suspected": []}]

    def file_reports(entry):
        entry["outputs"]["2"] = {"report": [json.dumps(report) for report in reports]}

    batch.write(1).run(gateway(changing_history(file_reports)))
    (row,) = batch.table()
    assert (row["erased"], row["suspected"]) == ("wolf | fox", "owl")
    assert json.loads(row["reports"]) == {"ProbeWork": reports[0], "ProbeWork (2)": reports[1]}


def test_rows_are_drawn_again_when_a_mapper_is_added_and_the_old_images_are_set_aside(
    server, mappers, graph, batch, fresh
):
    def verdict(path):
        return read_picture(Image.open(path)).verdict("wolf")

    folder = server.folder("mappers", fresh)
    shutil.copy(mappers.path_of("fire truck"), folder)
    batch.save(erasing(graph, fresh), "prompt\na wolf at night").run(server.client.url)
    for path in folder.iterdir():
        path.touch()
    assert "0 done now, 1 done before" in batch.run(server.client.url).stdout

    shutil.copy(mappers.path_of("wolf"), folder)
    assert f"mappers/{fresh}/ has changed, so 1 rows are drawn again" in batch.run(server.client.url).stdout
    assert [verdict(path) for path in batch.out.glob("images/*")] == ["absent"]
    assert [verdict(path) for path in batch.out.glob("outdated/*")] == ["present"]

    shutil.rmtree(folder)
    assert "no server has it now" in batch.run(server.client.url).stderr
    assert batch.statuses() == ["done"]


def test_a_concept_table_that_changes_during_a_batch_stops_it_and_the_rerun_starts_over(server, gateway, batch, fresh):
    (table := server.home / "input" / f"{fresh}.csv").write_text("name,kind\nowl,object")
    graph = Graph()
    graph.add("PreviewAny", source=graph.add("ErasureConceptTable", file=table.name))
    graph.add("PrimitiveString", "Note", value="")

    def rule(call):
        if call.route == "prompt" and call.number == 4:
            table.write_text("name,kind\nowl,object\nfox,object")

    url = gateway(rule)
    done = batch.save(graph, "\n".join(["Note.value", *"abcdef"])).run(url)
    assert f"input/{table.name} changed on {url} while the batch ran" in done.stderr
    assert "6 done now, 0 done before" in batch.run(url).stdout
    assert ["fox" in path.read_text() for path in batch.out.glob("images/*")] == [True] * 6


def test_a_server_without_the_digest_route_is_used_with_a_warning(gateway, mappers, graph, batch):
    url = gateway(lambda call: (404,) if call.route == "erasure" else None)
    done = batch.save(erasing(graph, mappers.name), "prompt\na wolf at night").run(url)
    assert (batch.statuses(), "gives no digests" in done.stdout) == (["done"], True)


def test_the_digest_route_gives_a_files_sha256_and_stays_inside_the_hosts_folders(server, fresh):
    def digest(folder, name):
        return server.client.request("GET", "erasure/digest", [400], params={"folder": folder, "name": name}).json()

    (server.folder("loras", fresh) / "one.safetensors").write_bytes(b"weights")
    assert digest("loras", f"{fresh}\\one.safetensors") == {"sha256": hashlib.sha256(b"weights").hexdigest()}
    for name in ("../comfyui.log", str(server.home / "comfyui.log"), "", "a\0b", "x" * 5000):
        assert digest("input", name) == digest("mappers", name) == {"sha256": None}
    assert "must be one of" in digest("custom_nodes", "probes")["error"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_manifest_resumes_without_a_server_and_has_digests(batch, version):
    shutil.copytree(FORMATS / f"batch-{version}", batch.folder, dirs_exist_ok=True)
    assert "0 done now, 2 done before" in batch.run().stdout
    for row in batch.table():
        assert row["sha256"] == hashlib.sha256((batch.out / row["files"]).read_bytes()).hexdigest()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_row_whose_file_is_no_image_is_drawn_again(server, batch, version):
    shutil.copytree(FORMATS / f"batch-{version}", batch.folder, dirs_exist_ok=True)
    (first := min(batch.out.glob("images/*"))).write_bytes(b"")
    assert "1 done now, 1 done before" in batch.run(server.client.url).stdout
    assert Image.open(first).getpixel((0, 0)) == (0, 0, 1)
