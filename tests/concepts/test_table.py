import json
import time

import pytest

from erasure.concepts import words
from erasure.concepts.concept import Concept
from erasure.concepts.table import read_concepts, read_keep
from erasure.reporting.errors import ErasureError

CLEAN = [Concept("fox", "object", "dog", ("vixen", "red fox")), Concept("Zoë, Jr", "person", "person")]
SAVED = {
    "commas": 'name,kind,replacement,aliases\nfox,object,dog,vixen|red fox\n"Zoë, Jr",person,,\n',
    "Excel in Europe": "\ufeffsep=;\r\nName;KIND;Replacement;Aliases;;\r\n"
    'fox;Object;dog;"vixen\nred fox";;\r\n;;;;;\r\nZoë, Jr;person;;;;\r\n',
    "tabs, a title and notes": "Our list, by name\n\n Kind \tname\tnotes\talias\treplacement\n"
    "object\tfox\tasked for\tvixen; red fox\tdog\nperson\tZoë, Jr\n",
}


def table(tmp_path, text):
    (path := tmp_path / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_concepts(tmp_path, form):
    assert read_concepts(table(tmp_path, SAVED[form])) == CLEAN


def test_one_column_is_enough_with_a_kind_from_the_node(tmp_path):
    assert [concept.name for concept in read_concepts(table(tmp_path, "name\nfox\nowl\n"), "object")] == ["fox", "owl"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("fox,object\n", "no header row"),
        ("name,kind\n", "no concept"),
        ("name\nfox\n", "line 2: it has no kind"),
        ("name,kind\nfox,object\n\nFox,object\n", "line 4: 'Fox' is on line 2 too"),
        ("name,kind\n,object\n", "line 2: A concept needs a name"),
        ("name,kind,aliases\nfox,object,vixen,reynard\n", "'reynard' is under no heading"),
        ("name,kind,aliasses\nfox,object,vixen\n", "Call it 'aliases'"),
        ("name,kind,Name\nfox,object,owl\n", "two columns"),
        ('name,kind\n"fox,object\nowl,object\n', "quotation marks"),
        ("name,kind\nZoë,person\n".encode("cp1252"), "not UTF-8"),
        ("name,kind\n" + "".join(f"n{index},object\n" for index in range(20_001)), "more than 20,000"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ErasureError, match=rf"list\.csv.*{message}"):
        read_concepts(table(tmp_path, text))


def test_a_keep_file_has_one_entry_a_line(tmp_path):
    assert read_keep(table(tmp_path, "\ufeffowl\r\n\r\n barn  owl \r\nowl\r\n")) == ("owl", "barn owl")


def test_one_bad_name_does_not_cost_a_table_the_others_and_a_rerun_does_only_what_is_missing(server, studio, fresh):
    path = server.home / "input" / f"{fresh}.csv"
    node = studio.train_mappers(studio.add("ErasureConceptTable", file=path.name, kind="object"), fresh, steps=60)
    path.write_text("name\n皮卡丘\nkettle\n", encoding="utf-8")
    with pytest.raises(ErasureError, match=r"(?s)no tokens for '皮卡丘'.*1 of 2 concepts are saved"):
        server.run(studio)
    path.write_text("name\nviolin\nkettle\n")
    report = json.loads(server.values(studio, node(1))[0])
    assert (report["trained"], report["skipped"]) == (["violin"], ["kettle"])


@pytest.mark.parametrize("name", ["../comfyui.log", "missing.csv"])
def test_a_table_is_read_from_the_input_folder_only(server, studio, name):
    studio.add("ProbeSave", value=studio.add("ErasureConceptTable", file=name))
    with pytest.raises(ErasureError, match=r"must be a name inside|has no file"):
        server.run(studio)


@pytest.mark.full
def test_a_table_of_a_thousand_names_goes_on_after_a_cancel(server, studio, fresh):
    names = [f"{given} {surname}" for given in words.GIVEN_NAMES for surname in words.SURNAMES][:1000]
    (server.home / "input" / f"{fresh}.csv").write_text("\n".join(["name", *names]))
    studio.train_mappers(studio.add("ErasureConceptTable", file=f"{fresh}.csv", kind="person"), fresh, steps=60)
    folder, saved = server.folder("mappers", fresh), []
    for count in (2, 4):
        prompt_id, deadline = server.client.queue(studio), time.monotonic() + 200
        while len([*folder.glob("*.safetensors")]) < count:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        server.client.request("POST", "interrupt", json={"prompt_id": prompt_id})
        with pytest.raises(ErasureError, match="cancelled"):
            server.client.wait(prompt_id)
        saved.append({(path.name, path.stat().st_mtime_ns) for path in folder.glob("*.safetensors")})
    assert saved[0] < saved[1]
