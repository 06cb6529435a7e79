"""Register the pick, and make it the champion if it is no worse on the same validation rows."""

from typing import Any

from filelock import FileLock
from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.data.manifest import read_rows
from meddistill.evaluation.promotion import judge
from meddistill.files import read_json, write_json
from meddistill.serving.bundle import bundle_digest
from meddistill.serving.predictor import Predictor
from meddistill.tracking import registry, store


def main(params: Params) -> None:
    name, candidate = params.name, Predictor(study.BUNDLE)
    evaluation, card = read_json(study.EVALUATION), candidate.card
    val = read_rows(study.MANIFEST).query("split == 'val'")
    val = val[val["domain"] == params.target_domain] if params.target_domain else val

    tags = {"bundle": bundle_digest(study.BUNDLE), "model": card.name, "data_hash": card.data_hash}
    if card.privacy:
        tags |= {key: str(card.privacy[key]) for key in ("epsilon", "delta", "release")}

    store.folder().mkdir(exist_ok=True)
    with FileLock(store.folder() / "registry.lock"):  # Queued experiments may finish together.
        version = registry.add_version(name, evaluation["models"][evaluation["best"]]["uri"], card.mlflow_run, tags)
        holder = registry.aliases(name).get(registry.CHAMPION)
        promoted, reason = True, "It is the champion already."
        if holder != version:
            champion = registry.open_model(f"models:/{name}/{holder}") if holder else None
            promoted, reason = judge(candidate, champion, val, params.metric)
            registry.record_decision(name, version, reason)
        if promoted:
            registry.crown(name, version)

    decision = {
        "name": name,
        "version": version,
        "promoted": promoted,
        "champion": version if promoted else holder,
    }
    total = _privacy_total(name)
    write_json(study.DECISION, decision | {"reason": reason, "privacy_total": total})
    print(
        f"Registered {card.name} as {name} version {version}. {reason} The champion is version {decision['champion']}."
    )
    if total:
        print("Privacy spent over {releases} releases: epsilon {epsilon:.2f}, delta {delta:g}.".format(**total))
    print(f"Model:   {study.BUNDLE.absolute()}\nReport:  {study.REPORT.absolute()}\nCompare: meddistill ui")


def _privacy_total(name: str) -> dict[str, Any] | None:
    """Plain composition over every private training that was registered."""
    releases = {
        version.tags["release"]: version.tags for version in registry.versions(name) if "release" in version.tags
    }
    sums = {key: sum(float(tags[key]) for tags in releases.values()) for key in ("epsilon", "delta")}
    return sums | {"releases": len(releases)} if releases else None


if __name__ == "__main__":
    run_stage(main)
