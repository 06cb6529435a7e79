"""A flow run's summary, in Markdown."""

from pathlib import Path

from meddistill import study
from meddistill.config.params import Params
from meddistill.files import read_json
from meddistill.tracking import store


def summary(root: Path, params: Params, ran: list[str]) -> str:
    evaluation, decision = read_json(root / study.EVALUATION), read_json(root / study.DECISION)
    work = [stage for stage in ran if stage != "scan"]
    metric = params.metric
    lines = [
        f"Ran {', '.join(f'`{stage}`' for stage in work)}." if work else "Nothing was new, so nothing was trained.",
        "",
        f"Latest candidate: version {decision['version']} of `{decision['name']}`. {decision['reason']}",
        f"The champion is version {decision['champion']}.",
        "",
        f"| model | role | validation {metric} | test {metric} | parameters |",
        "|---|---|---|---|---|",
    ]
    for model in evaluation["models"].values():
        link = f"[{model['name']}]({store.ui_address()}/#/experiments/{model['experiment']}/runs/{model['run']})"
        scores = f"{model['val'][metric]:.3f} | {model['test']['overall'][metric]:.3f}"
        lines.append(f"| {link} | {model['role']} | {scores} | {model['parameters']:,} |")
    return "\n".join(lines)
