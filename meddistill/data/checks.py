"""Great Expectations suites that stop a run on data that can't give a sound result."""

import json
from collections.abc import Iterator
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from meddistill.config.paste import flags, paste
from meddistill.data.listing import SPLITS, some
from meddistill.errors import UserError

MAX_CLASSES = 200
MIN_GROUPS_A_CLASS = 3

Check = tuple[pd.DataFrame, Any, str]


def problems(manifest: pd.DataFrame, extra: list[dict[str, Any]], from_format_1: bool) -> list[str]:
    """What is wrong, each with its fix. A suite runs only if those before it pass, as one fault causes many."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    batches = context.data_sources.add_pandas("study").add_dataframe_asset("manifest")
    whole = batches.add_batch_definition_whole_dataframe("whole")
    labelled = manifest[manifest["label"] != ""]
    used = manifest[manifest["split"].isin(SPLITS)]
    for suite in (_classes(labelled), _sides(labelled, from_format_1), _own(used, extra)):
        failed = [
            message
            for table, expectation, message in suite
            # Fuller results would hold patients' ids.
            if not whole.get_batch({"dataframe": table}).validate(expectation, result_format="BOOLEAN_ONLY").success
        ]
        if failed:
            return failed
    return []


def _classes(labelled: pd.DataFrame) -> Iterator[Check]:
    names = sorted(set(labelled["label"]))
    yield (
        labelled,
        gxe.ExpectColumnUniqueValueCountToBeBetween(column="label", min_value=2, max_value=MAX_CLASSES),
        f"a classifier needs 2 to {MAX_CLASSES} classes, and the data has {len(names)} ({some(names)}). "
        "Put each class in a folder of its own, or give a label table.",
    )
    if "train" in set(labelled["given_split"]):
        trained = sorted(set(labelled.loc[labelled["given_split"].isin(["train", ""]), "label"]))
        strangers = [name for name in names if name not in trained]
        yield (
            labelled,
            gxe.ExpectColumnValuesToBeInSet(column="label", value_set=trained),
            f"the classes don't match between the splits: {some(strangers)} have no training images. "
            f"{paste(label_map=_likely_map(trained, strangers))}\n"
            "    If they are classes of their own, split anew with ingest.ignore_split: true.",
        )


def _sides(labelled: pd.DataFrame, from_format_1: bool) -> Iterator[Check]:
    used = labelled[labelled["split"].isin(SPLITS)]
    if not labelled["given_split"].any():
        counts = labelled.groupby("label")["group"].nunique()
        few = [f"{label} has {count}" for label, count in counts.items() if count < MIN_GROUPS_A_CLASS]
        yield (
            counts.to_frame(),
            gxe.ExpectColumnValuesToBeBetween(column="group", min_value=MIN_GROUPS_A_CLASS),
            f"too few groups to split: each class needs {MIN_GROUPS_A_CLASS} patients or unrelated images, but "
            f"{some(few)}. Add data, or merge or drop classes with ingest.label_map.",
        )
        if few:
            return
    classes = sorted(set(labelled["label"]))
    absent = {side: sorted(set(classes) - set(used.loc[used["split"] == side, "label"])) for side in SPLITS}
    # A split of format 1 needed only two classes on a held-out side, and must go on running.
    allowed = {side: len(classes) - 2 if from_format_1 and side != "train" else 0 for side in SPLITS}
    yield (
        pd.DataFrame({"too_many": [len(absent[side]) - allowed[side] for side in SPLITS]}),
        gxe.ExpectColumnValuesToBeBetween(column="too_many", max_value=0),
        _unmeasured(labelled, {side: names for side, names in absent.items() if names}),
    )
    yield (
        used.groupby("group")["split"].nunique().to_frame(),
        gxe.ExpectColumnValuesToBeBetween(column="split", max_value=1),
        "a group lies on two sides of the split. This is a bug in meddistill: please report it.",
    )


def _unmeasured(labelled: pd.DataFrame, absent: dict[str, list[str]]) -> str:
    """Why a class can't be learnt or measured, and the ways on."""
    lacks = "; ".join(f"{side} has no usable image of {some(names)}" for side, names in absent.items())
    names = sorted({name for own in absent.values() for name in own})
    lost = labelled[labelled["label"].isin(names) & ~labelled["split"].isin(SPLITS)]
    cause = f" The audit lists {len(lost):,} such images that are excluded." if len(lost) else ""
    if labelled["given_split"].any():
        ways = [
            f"leave your own split and draw one with every class on every side: {flags(ignore_split=True)}",
            "or keep your split, and add to that side some patients of the class that no model has trained on",
        ]
    else:
        ways = [
            "add patients of that class",
            "or, if patients became known after the split was made, draw a fresh one with another ingest.seed",
        ]
    if labelled["label"].nunique() - len(names) >= 2:
        ways.append(
            f"or keep the split, and go without the class: add {json.dumps(dict.fromkeys(names), ensure_ascii=False)} "
            "to ingest.label_map"
        )
    listed = "".join(f"\n      - {way}" for way in ways)
    return f"{lacks}, so a model's figures would not cover every class.{cause} To go on,{listed}"


def _own(used: pd.DataFrame, extra: list[dict[str, Any]]) -> Iterator[Check]:
    for index, written in enumerate(extra):
        arguments = {key: value for key, value in written.items() if key != "type"}
        try:
            expectation = ExpectationConfiguration(written.get("type", ""), arguments).to_domain_obj()
        except (gx.exceptions.GreatExpectationsError, TypeError, ValueError) as error:
            raise UserError(f"ingest.expectations.{index} is not a valid expectation: {error}") from error
        if "column" in arguments and arguments["column"] not in used:
            raise UserError(f"ingest.expectations.{index}: the manifest's columns are {', '.join(used.columns)}")
        yield used, expectation, f"your expectation failed: {json.dumps(written, ensure_ascii=False)}"


def _likely_map(trained: list[str], strangers: list[str]) -> dict[str, str | None]:
    """Merge names where one starts the other, under the shorter one. A class with no such partner is dropped."""
    mapping: dict[str, str | None] = {}
    for stranger in strangers:
        for name in trained:
            shorter, longer = sorted((name, stranger), key=len)
            if longer.casefold().startswith(shorter.casefold()):
                mapping[longer] = shorter
        if stranger not in mapping and stranger not in mapping.values():
            mapping[stranger] = None
    return mapping
