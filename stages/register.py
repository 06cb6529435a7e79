"""Register the pick, and make it the champion unless the champion is clearly better."""

from filelock import FileLock
from meddistill.stages import run_stage

from meddistill import history, migration, study
from meddistill.config.params import Params
from meddistill.data.ledger import open_ledger
from meddistill.data.manifest import read_rows
from meddistill.evaluation.promotion import Verdict, judge
from meddistill.files import read_json, write_json
from meddistill.serving.bundle import bundle_digest
from meddistill.serving.predictor import Predictor
from meddistill.tracking import champion, registry, store

LAST_JUDGED = "last_judged"


def main(params: Params) -> None:
    name, candidate = params.name, Predictor(study.BUNDLE)
    evaluation, card = read_json(study.EVALUATION), candidate.card
    tags = {"bundle": bundle_digest(study.BUNDLE), "model": card.name, "data_hash": card.data_hash}
    if card.privacy:
        tags |= {key: str(card.privacy[key]) for key in ("epsilon", "delta", "release")}

    store.folder().mkdir(exist_ok=True)
    with FileLock(store.folder() / "registry.lock"):  # Queued experiments may finish together.
        if store.remote_uri():
            registry.claim(name, history.study_id(), has_run=True)
        version = registry.add_version(name, evaluation["models"][evaluation["best"]]["uri"], card.mlflow_run, tags)
        versions = {str(own.version): own.tags for own in registry.versions(name)}
        promoted, reason = _decide(params, candidate, version, versions[version].get("decision", ""))
        holder = champion.current(name)

    # A restored study, or one of format 1, has spent privacy that only the registry knows of.
    for own in versions.values():
        if "release" in own:
            history.record_spending(own["release"], float(own["epsilon"]), float(own["delta"]))
    total = history.privacy_total()
    decision = {"name": name, "version": version, "promoted": promoted, "champion": holder}
    write_json(study.DECISION, decision := decision | {"reason": reason, "privacy_total": total})
    if not study.in_experiment():
        history.record_decision(decision)
    print(f"Registered {card.name} as {name} version {version}. {reason}")
    print(f"The champion is version {holder}." if holder else "There is no champion yet.")
    if total:
        print("Privacy spent over {releases} trainings: epsilon {epsilon:.2f}, delta {delta:g}.".format(**total))
    print(f"Model:   {study.BUNDLE.absolute()}\nReport:  {study.REPORT.absolute()}\nCompare: meddistill ui")


def _decide(params: Params, candidate: Predictor, version: str, earlier_reason: str) -> Verdict:
    """Move the champion if the candidate has earned it. A candidate is judged once, so a person has the last word."""
    name, by_hand = params.name, f"To use it, run `meddistill promote {version}`."
    champion.notice_moves(name)
    holder = champion.current(name)
    if holder == version:
        return Verdict(True, "It is the champion already.")
    if study.in_experiment():
        return Verdict(False, "An experiment moves no champion. To have it judged, apply it and run `dvc repro`.")
    if champion.is_rejected(name, study.BUNDLE):
        return Verdict(False, f"This model was rolled back. {by_hand}")
    if holder and registry.tags(name).get(LAST_JUDGED) == version:
        return Verdict(False, f"It was judged before: {earlier_reason}")

    verdict = Verdict(True, "There was no champion.")
    if holder:
        serving, manifest = registry.open_model(f"models:/{name}/{holder}"), read_rows(study.MANIFEST)
        with open_ledger(history.folder(), study.SPLITS) as ledger:
            trained_on = ledger.trained_on(serving.card.split, manifest["key"])
        if serving.card.format == 1 and migration.only_upgraded():
            verdict = Verdict(False, f"Only meddistill has changed, and an upgrade moves no champion. {by_hand}")
        else:
            verdict = judge(candidate, serving, manifest, trained_on, params)
    registry.record_decision(name, version, verdict.reason)
    if verdict.promoted:
        champion.promote(name, version)
    registry.set_tag(name, LAST_JUDGED, version)
    return verdict


if __name__ == "__main__":
    run_stage(main)
