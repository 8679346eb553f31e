"""From a workflow and a table to jobs, before anything is queued."""

import json
from pathlib import Path

import pytest

from erasure.cli.batch.plan import Plan
from erasure.cli.batch.rows import read_rows
from erasure.cli.batch.workflow import Workflow
from erasure.cli.studio import Studio
from erasure.reporting.errors import ErasureError

CLEAN = [{"prompt": "a fox, asleep", "seed": 7}, {"prompt": 'Zoë; "hi"', "seed": 2**63 + 1}]
SAVED = {
    "plain.csv": f'prompt,seed\n"a fox, asleep",7\n"Zoë; ""hi""",{2**63 + 1}\n',
    "excel.CSV": f'\ufeffMy run;\r\n;\r\n Seed ;PROMPT\r\n7;a fox, asleep\r\n;\r\n{2**63 + 1};"Zoë; ""hi"""\r\n',
    "tabs.txt": f'Prompt\tseed\tnotes\na fox, asleep\t7.0\tok\nZoë; "hi"\t{2**63 + 1}\n',
    "titled.txt": f'My run\n\nseed\tprompt\n7\ta fox, asleep\n{2**63 + 1}\tZoë; "hi"\n',
    "commas.txt": f'prompt,seed\n"a fox, asleep",7\n"Zoë; ""hi""",{2**63 + 1}\n',
    "pandas.csv": f',type,prompt,evaluation_seed\n0,a,"a fox, asleep",7\n1,b,"Zoë; ""hi""",{2**63 + 1}\n',
    "chat.csv": f'```csv\nprompt,seed\n"a\xa0fox, asleep",7\n"Zoë; ""hi""",{2**63 + 1}\n```\n',
    "lines.jsonl": "\n\n".join(map(json.dumps, CLEAN)),
}


def simple():
    studio = Studio()
    studio.picture(studio.sample(studio.map_route(studio.encode("old"), studio.mappers("x")), loras=studio.loras("y")))
    return studio


def plan(tmp_path, graph, text, name="rows.csv"):
    (tmp_path / "workflow.json").write_text(json.dumps(graph.nodes))
    (tmp_path / name).write_bytes(text.encode())
    workflow = Workflow.read(tmp_path / "workflow.json")
    return Plan(workflow, read_rows(tmp_path / name, workflow))


def values(graph, name):
    return [node["inputs"][name] for node in graph.nodes.values() if name in node["inputs"]]


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_the_same_jobs_however_it_was_saved(tmp_path, name):
    found = plan(tmp_path, simple(), SAVED[name], name)
    assert [found.cells(job) for job in found.jobs] == CLEAN
    assert [values(found.graph(found.jobs[0]), key) for key in ("text", "seed")] == [["a fox, asleep"], [7]]


@pytest.mark.parametrize(
    ("name", "head"), [("prompts.txt", ""), ("one.csv", "Prompt\n"), ("one.txt", "Run 3\nPrompts\n")]
)
def test_a_list_of_prompts_keeps_its_commas_and_the_workflows_seed(tmp_path, name, head):
    found = plan(tmp_path, simple(), f"{head}a fox, a bus; a tree\r\n\r\nseeds, sown\n", name)
    assert [found.cells(job) for job in found.jobs] == [
        {"prompt": "a fox, a bus; a tree", "seed": 0},
        {"prompt": "seeds, sown", "seed": 0},
    ]


def test_the_prompt_and_seed_are_found_behind_a_guider_a_controlnet_and_a_primitive(tmp_path):
    studio = Studio()
    text = studio.add("PrimitiveString", value="old")
    positive = studio.add("CLIPTextEncodeFlux", clip=studio.clip, clip_l=text, t5xxl="old", guidance=3.5)
    both = studio.add("ControlNetApplyAdvanced", positive=positive, negative=studio.encode("blurry"))
    guider = studio.add("CFGGuider", model=studio.model, positive=both, negative=both(1))
    studio.add(
        "SamplerCustomAdvanced",
        guider=guider,
        noise=studio.add("RandomNoise", noise_seed=1),
        latent_image=studio.canvas(),
    )
    found = plan(tmp_path, studio, "prompt,seed\nnew,5")
    graph = found.graph(found.jobs[0])
    assert [values(graph, key) for key in ("value", "t5xxl", "text", "noise_seed")] == [
        ["new"],
        ["new"],
        ["blurry"],
        [5],
    ]


def test_other_inputs_take_the_type_that_the_workflow_has(tmp_path):
    studio = simple()
    studio.add("Extra", "My v1.5 node", on=True, amount=1, label="x")
    text = "prompt;my v1.5 node.ON;My v1.5 node.amount;My v1.5 node.label\na;False;2,5;007\nb;;;\nc;maybe;;\nd;;1,024;"
    jobs = plan(tmp_path, studio, text).jobs
    assert [job.values for job in jobs[:2]] == [(2.5, "007", False, "a"), (1, "x", True, "b")]
    assert "Line 4: 'maybe', under my v1.5 node.on, is neither" in jobs[2].fault
    assert "decimal mark or a thousands mark" in jobs[3].fault


def two_prompts():
    studio = simple()
    studio.sample(studio.encode("another"))
    return studio


@pytest.mark.parametrize(
    ("graph", "text", "message"),
    [
        (two_prompts, "prompt\na", r"more than one prompt\. Name that column '#\d+\.text' or '#\d+\.text'"),
        (two_prompts, "CLIPTextEncode.text\na", "names several inputs"),
        (simple, "prompt,steps\na,3", "'ErasureMosaicSampler.steps'"),
        (simple, "prompt,negative prompt\na,b", "names no input"),
        (simple, "prompt,CLIPTextEncode.text\na,b", "Two columns set"),
        (simple, "prompt,seed\na fox, asleep,3", "line 2: '3' is under no heading"),
        (simple, "a fox,3\n", "has no header row"),
        (simple, "prompt,seed\n", "has no rows"),
    ],
)
def test_what_is_ambiguous_gets_a_message_that_says_what_to_do(tmp_path, graph, text, message):
    with pytest.raises(ErasureError, match=message):
        plan(tmp_path, graph(), text)


def test_a_workflow_in_the_editors_format_is_told_apart():
    with pytest.raises(ErasureError, match=r"editor's format.*Export \(API\)"):
        Workflow.read(Path(__file__).parents[2] / "example_workflows" / "sandbox_tour.json")


def test_a_seed_that_a_spreadsheet_rounded_fails_its_row(tmp_path):
    assert "not a whole number" in plan(tmp_path, simple(), "prompt,seed\na,1.23457E+18").jobs[0].fault


def test_only_what_changes_an_image_changes_the_workflows_digest(tmp_path):
    def digest(**inputs):
        studio = Studio()
        studio.sample(studio.encode("x"), **inputs)
        return plan(tmp_path, studio, "prompt,seed\na,1").digest

    assert digest() == digest(seed=99) != digest(steps=5)
