"""Great Expectations suites that stop a run on data that can't give a sound result."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from meddistill.data.listing import SPLITS
from meddistill.errors import UserError

MAX_CLASSES = 200
MIN_GROUPS_A_CLASS = 3

Check = tuple[pd.DataFrame, Any, str]


def problems(manifest: pd.DataFrame, extra: list[dict[str, Any]]) -> list[str]:
    """What is wrong, each with its fix. A suite runs only if those before it pass, as one fault causes many."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    batches = context.data_sources.add_pandas("study").add_dataframe_asset("manifest")
    whole = batches.add_batch_definition_whole_dataframe("whole")
    labelled = manifest[manifest["label"] != ""]
    used = manifest[manifest["split"].isin(SPLITS)]
    for suite in (_classes(labelled), _sides(labelled), _own(used, extra)):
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
        f"a classifier needs 2 to {MAX_CLASSES} classes, and the data has {len(names)} ({_some(names)}). "
        "Put each class in a folder of its own, or give a label table.",
    )
    spelling: dict[str, str] = {}
    twins = {name: spelling.setdefault(name.casefold(), name) for name in labelled["label"].value_counts().index}
    yield (
        pd.DataFrame({"folded": [name.casefold() for name in names]}),
        gxe.ExpectColumnValuesToBeUnique(column="folded"),
        f"some labels differ only in letter case. {_paste({a: b for a, b in twins.items() if a != b})}",
    )
    if "train" in set(labelled["given_split"]):
        trained = sorted(set(labelled.loc[labelled["given_split"].isin(["train", ""]), "label"]))
        strangers = [name for name in names if name not in trained]
        yield (
            labelled,
            gxe.ExpectColumnValuesToBeInSet(column="label", value_set=trained),
            f"the classes don't match between the splits: {_some(strangers)} have no training images. "
            f"{_paste(_likely_map(trained, strangers))}",
        )


def _sides(labelled: pd.DataFrame) -> Iterator[Check]:
    used = labelled[labelled["split"].isin(SPLITS)]
    if not labelled["given_split"].any():
        counts = labelled.groupby("label")["group"].nunique()
        few = [f"{label} has {count}" for label, count in counts.items() if count < MIN_GROUPS_A_CLASS]
        yield (
            counts.to_frame(),
            gxe.ExpectColumnValuesToBeBetween(column="group", min_value=MIN_GROUPS_A_CLASS),
            f"too few groups to split: each class needs {MIN_GROUPS_A_CLASS} patients or unrelated images, but "
            f"{_some(few)}. Add data, or merge or drop classes with ingest.label_map.",
        )
        if few:
            return
    classes = sorted(set(labelled["label"]))
    for side in SPLITS:
        found = used[used["split"] == side]
        yield (
            found,
            gxe.ExpectColumnUniqueValueCountToBeBetween(
                column="label", min_value=len(classes) if side == "train" else 2
            ),
            f"{side} is left with no usable image of {_some(sorted(set(classes) - set(found['label'])))}. "
            "The audit shows what was excluded. Add data or, if patients became known after the split was made, "
            "start a fresh one with another ingest.seed.",
        )
    yield (
        used.groupby("group")["split"].nunique().to_frame(),
        gxe.ExpectColumnValuesToBeBetween(column="split", max_value=1),
        "a group lies on two sides of the split. This is a bug in meddistill: please report it.",
    )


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


def _paste(mapping: dict[str, Any]) -> str:
    text = json.dumps(mapping, ensure_ascii=False)
    return (
        f"If this is what you mean, put it under `ingest` in params.yaml:\n      label_map: {text}\n"
        f"    or pass it to `init` or `audit`:\n      --set {shlex.quote(f'ingest.label_map={text}')}"
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", …" if len(names) > 10 else "") if names else "none"
