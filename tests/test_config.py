import re

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from meddistill.config.file import check, load, parse, render
from meddistill.config.params import Params
from meddistill.errors import UserError
from meddistill.scaffold import compose, recipes


def test_the_roots_params_are_what_init_writes():
    assert (ROOT / "params.yaml").read_text() == render(Params())


@pytest.mark.parametrize(
    ("assignments", "named"),
    [
        (["students.compact.temprature=3"], "students.compact: unknown key `temprature` (did you mean `temperature`?)"),
        (["students.compact.alpha=1.5"], "students.compact.alpha"),
        (["students.compact.temperature=.nan"], "students.compact.temperature"),
        (["preprocess.median=big"], "preprocess.median"),
        (["students.compact.source=nobody"], "students.compact.source"),
        (["sources.best.from=models/ranking/3"], "sources.best.from"),
        (["sources.best.from=models/students/compact"], "circle"),
        (["teachers.a;b.model=resnet18"], "teachers.a;b"),
        (["ingest.val_share=0.9"], "val_share"),
        (["ingest.group_pattern=(p"], "ingest.group_pattern"),
        (["students.compact.sweep.space.alpha=[0.5, 2]"], "alpha: 2"),
        (["format=2"], "format"),
        (["privacy.epsilon=8"], "target_domain"),
        (["privacy.epsilon=8", "target_domain=a", "students.compact.sweep.space.alpha=[0, 1]"], "no sweep"),
        (["privacy.epsilon=8", "target_domain=a", "teachers.edgenext.domains=[a]"], "may not read the target"),
    ],
)
def test_impossible_params_are_refused_by_name(assignments, named):
    with pytest.raises(UserError, match=re.escape(named)):
        compose(None, None, assignments)


@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_survives_being_written(recipe):
    composed = compose(None, recipe, [])
    assert composed != Params()
    assert check(parse(render(composed), ""), "") == composed


def test_labels_stay_as_typed():
    composed = compose(
        None, None, ["ingest.label_map={01: 1.10, 1: True, no: 2024-01-01}", "ingest.label_map.a.b=null"]
    )
    assert composed.ingest.label_map == {"01": "1.10", "1": "True", "no": "2024-01-01", "a.b": None}


@given(st.dictionaries(*[st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=8)] * 2))
def test_any_label_map_survives_being_written(label_map):
    written = render(Params(ingest={"label_map": label_map}))
    assert check(parse(written, ""), "").ingest.label_map == label_map


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_params_as_windows_saves_them(tmp_path, encoding):
    (path := tmp_path / "params.yaml").write_text(render(Params()), encoding=encoding, newline="\r\n")
    assert load(path) == Params()


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs" / "params.md").read_text()
    schema = Params.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    assert {key for key in keys if f"`{key}`" not in manual} == set()
