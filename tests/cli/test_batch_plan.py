"""From a workflow and a table to jobs, before anything is queued."""

import json
from pathlib import Path

import pytest
from openpyxl import Workbook

from erasure.cli.batch.plan import Plan
from erasure.cli.batch.rows import read_rows
from erasure.cli.batch.workflow import Workflow
from erasure.cli.sandbox_graph import SandboxGraph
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
    "unicode.txt": f'prompt\tseed\r\n"a fox, asleep"\t7\r\n"Zoë; ""hi"""\t{2**63 + 1}\r\n'.encode("utf-16"),
    "windows.csv": f'prompt,seed\r\n"a fox, asleep",7\r\n"Zoë; ""hi""",{2**63 + 1}\r\n'.encode("cp1252"),
    "pasted.csv": f'prompt,seed\n"a fox, asleep",7\nseed,notes,prompt\n{2**63 + 1},N/A,"Zoë; ""hi"""\n',
    "markdown.txt": f'| Prompt | Seed |\n|---|---|\n| a fox, asleep | 7 |\n| Zoë; "hi" | {2**63 + 1} |\n',
    "lines.jsonl": "\n\n".join(map(json.dumps, CLEAN)),
}


def simple():
    graph = SandboxGraph()
    graph.picture(graph.sample(graph.map_route(graph.encode("old"), graph.mappers("x")), loras=graph.loras("y")))
    return graph


def plan(tmp_path, graph, text, name="rows.csv"):
    (tmp_path / "workflow.json").write_text(json.dumps(graph.nodes))
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    workflow = Workflow.read(tmp_path / "workflow.json")
    return Plan(workflow, read_rows(tmp_path / name, workflow).rows)


def values(graph, name):
    return [node["inputs"][name] for node in graph.nodes.values() if name in node["inputs"]]


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_the_same_jobs_however_it_was_saved(tmp_path, name):
    found = plan(tmp_path, simple(), SAVED[name], name)
    assert [found.cells(job) for job in found.jobs] == CLEAN
    assert [values(found.graph(found.jobs[0]), key) for key in ("text", "seed")] == [["a fox, asleep"], [7]]


@pytest.mark.parametrize(
    ("name", "head"), [("prompts.txt", ""), ("one.csv", "Prompt\n"), ("one.txt", "Run 3\n\nPrompts\n")]
)
def test_a_list_of_prompts_keeps_its_commas_and_the_workflows_seed(tmp_path, name, head):
    found = plan(tmp_path, simple(), f"{head}a fox, a bus; a tree\r\n\r\nseeds, sown\n", name)
    assert [found.cells(job) for job in found.jobs] == [
        {"prompt": "a fox, a bus; a tree", "seed": 0},
        {"prompt": "seeds, sown", "seed": 0},
    ]


def test_the_prompt_and_seed_are_found_behind_a_guider_a_controlnet_and_a_primitive(tmp_path):
    graph = SandboxGraph()
    text = graph.add("PrimitiveString", value="old")
    positive = graph.add("CLIPTextEncodeFlux", clip=graph.clip, clip_l=text, t5xxl="old", guidance=3.5)
    both = graph.add("ControlNetApplyAdvanced", positive=positive, negative=graph.encode("blurry"))
    guider = graph.add("CFGGuider", model=graph.model, positive=both, negative=both(1))
    graph.add(
        "SamplerCustomAdvanced",
        guider=guider,
        noise=graph.add("RandomNoise", noise_seed=1),
        latent_image=graph.canvas(),
    )
    found = plan(tmp_path, graph, "prompt,seed\nnew,5")
    built = found.graph(found.jobs[0])
    assert [values(built, key) for key in ("value", "t5xxl", "text", "noise_seed")] == [
        ["new"],
        ["new"],
        ["blurry"],
        [5],
    ]


def test_other_inputs_take_the_type_that_the_workflow_has(tmp_path):
    graph = simple()
    graph.add("Extra", "My v1.5 node", on=True, amount=1, label="x")
    text = "prompt;my v1.5 node.ON;My v1.5 node.amount;My v1.5 node.label\na;False;2,5;007\nb;;;\nc;maybe;;\nd;;1,024;"
    jobs = plan(tmp_path, graph, text).jobs
    assert [job.values for job in jobs[:2]] == [(2.5, "007", False, "a"), (1, "x", True, "b")]
    assert "Line 4: 'maybe', under my v1.5 node.on, is neither" in jobs[2].fault
    assert "decimal mark or a thousands mark" in jobs[3].fault


def two_prompts():
    graph = simple()
    graph.sample(graph.encode("another"))
    return graph


@pytest.mark.parametrize(
    ("graph", "text", "message"),
    [
        (two_prompts, "prompt\na", r"more than one prompt\. Name that column '#\d+\.text' or '#\d+\.text'"),
        (two_prompts, "CLIPTextEncode.text\na", "names several inputs"),
        (simple, "prompt,steps\na,3", "'ErasureMosaicSampler.steps'"),
        (simple, "prompt,negative prompt\na,b", "names no input"),
        (simple, "prompt,CLIPTextEncode.text\na,b", "Two columns set"),
        (simple, "prompt,seed\na fox, asleep,3", "line 2: '3' is under no heading"),
        (simple, "a fox,3\n", "no header row"),
        (simple, "Description,Seed\na wolf,1", "'description' sets nothing.*workflow's own prompt"),
        (simple, "Promt,Seed\na wolf,1", "'promt' sets nothing.*Call it 'prompt'"),
        (simple, "prompt,seed\na,1\nb,2\nTotal,3", "line 4: 'Total' looks like a spreadsheet's sum"),
        (simple, "prompt,sead\na wolf,1", "'sead' sets nothing.*Call it 'seed'"),
        (simple, "a duck,1\nprompt,seed\nthe wolf,2", "line 1: 'a duck, 1' could be a row"),
        (simple, "prompt,steps,cfg\na,3,1", "(?s)'cfg' names no input.*'steps' names no input"),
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
        graph = SandboxGraph()
        graph.sample(graph.encode("x"), **inputs)
        return plan(tmp_path, graph, "prompt,seed\na,1").digest

    assert digest() == digest(seed=99) != digest(steps=5)


def test_a_line_that_says_prompt_costs_a_list_none_of_its_lines(tmp_path):
    with pytest.raises(ErasureError, match=r"line 1: 'a wolf' could be a row.*'prompt' on line 3"):
        plan(tmp_path, simple(), "a wolf\na duck\nprompt\na robot\n", "prompts.txt")


def test_notes_may_stand_beside_seeds_and_a_mark_for_an_empty_cell_keeps_the_workflows_value(tmp_path):
    found = plan(tmp_path, simple(), "seed,notes\n5,a first try\nN/A,again\n-,once more")
    assert ([job.values for job in found.jobs], found.unused_columns) == ([(5,), (0,), (0,)], ["notes"])


def test_a_workbook_gives_its_rows_and_a_seed_that_it_has_rounded_fails(tmp_path):
    book = Workbook()
    for line in (["Prompt", "Seed"], ["a fox", 7.0], ["an owl", 1234567890123450000], ["#NAME?", 1]):
        book.active.append(line)
    book.save(tmp_path / "saved.xlsx")
    first, second, third = plan(tmp_path, simple(), (tmp_path / "saved.xlsx").read_bytes(), "rows.xlsx").jobs
    assert (first.values, first.fault) == (("a fox", 7), "")
    assert "not a whole number" in second.fault
    assert "is a spreadsheet's error" in third.fault


def text_node(graph, title, value="other"):
    return graph.add("PrimitiveStringMultiline", title, value=value)


def switch(graph, on_false, on_true, position=False):
    chosen = graph.add("PrimitiveBoolean", "Enhance", value=position)
    return graph.add("ComfySwitchNode", switch=chosen, on_false=on_false, on_true=on_true)


def joined(graph, first, second):
    return graph.add("StringConcatenate", string_a=first, string_b=second, delimiter=" ")


def enhanced(graph, text):
    rewritten = graph.add("TextGenerate", clip=graph.clip, prompt=joined(graph, text_node(graph, "Rules"), text))
    return graph.add("PreviewAny", source=switch(graph, text, rewritten, True))


def enhanced_and_styled(graph, text):
    source = enhanced(graph, text)
    return switch(graph, source, joined(graph, source, text_node(graph, "Words")), True)


ROUTES = {
    "an enhancer": enhanced,
    "an enhancer and a style": enhanced_and_styled,
    "a system prompt": lambda graph, text: joined(graph, text_node(graph, "System Prompt"), text),
    "a suffix": lambda graph, text: joined(graph, text, "other"),
    "a template": lambda graph, text: graph.add("StringReplace", string="other {}", find="{}", replace=text),
    "another text": lambda graph, text: switch(graph, text, text_node(graph, "Second")),
}


def routed(route):
    graph = SandboxGraph()
    graph.sample(graph.encode(route(graph, text_node(graph, "Mine", "old"))))
    return graph


@pytest.mark.parametrize("route", ROUTES)
def test_the_prompt_is_followed_back_through_string_switch_and_preview_nodes(tmp_path, route):
    found = plan(tmp_path, routed(ROUTES[route]), "prompt\nnew")
    assert [found.workflow.column(one) for one in found.columns["prompt"]] == ["Mine.value"]


@pytest.mark.parametrize(
    ("route", "text", "message"),
    [
        (
            lambda graph, text: joined(graph, text, text_node(graph, "More")),
            "prompt\na",
            "'Mine.value', 'More.value'",
        ),
        (ROUTES["another text"], "prompt,Enhance.value\na,true", "Enhance.value chooses between two texts"),
    ],
)
def test_two_texts_that_could_each_be_the_prompt_are_named(tmp_path, route, text, message):
    with pytest.raises(ErasureError, match=message):
        plan(tmp_path, routed(route), text)


def test_a_workflow_without_titles_or_inside_a_request_loads_and_one_with_a_repeated_id_does_not(tmp_path):
    nodes, path = simple().nodes, tmp_path / "workflow.json"
    path.write_text(json.dumps({"prompt": {key: node | {"_meta": None} for key, node in nodes.items()}}), "utf-16")
    assert Workflow.read(path).nodes == json.loads(json.dumps(nodes))
    path.write_text(json.dumps(nodes).replace('"2": {', '"1": {'))
    with pytest.raises(ErasureError, match="the key '1' is there twice"):
        Workflow.read(path)
