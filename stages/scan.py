"""Always runs, and is quick. It writes down what DVC can't see: source files, our code, weights and the store."""

from itertools import product
from pathlib import Path

from meddistill.stages import run_stage

from meddistill import history, migration, study
from meddistill.config.params import Params
from meddistill.config.training import OUR_MODELS, Control, Student, Teacher, Training
from meddistill.data.memo import Memo
from meddistill.data.scan import scan
from meddistill.errors import UserError
from meddistill.files import digest, file_digest, write_text
from meddistill.fingerprint import fingerprint
from meddistill.pages import discard
from meddistill.suitability import check_suitable
from meddistill.tracking import store

STAGES = (
    *("ingest", "preprocess", "train_teacher", "select_teacher", "soft_labels"),
    *("distill", "train_control", "evaluate", "explain", "register"),
)
USUAL_SIZE = 224


def main(params: Params) -> None:
    migration.migrate()
    home = study.home()
    try:
        listing = scan(params.data, params.ingest, home / "data", home / study.CACHE, base=home)
    except UserError:
        discard(study.AUDIT)  # It would still say that all is well.
        raise
    check_suitable(params, listing)
    with Memo(home / study.CACHE / "models.db") as checked:
        _claim_name(params.name, checked)
        for name, teacher in params.teachers.items():
            write_text(study.SCAN / "teachers" / name, _weights(params, teacher, checked))
        for name, student in params.students.items():
            write_text(study.SCAN / "students" / name, _variants(params, student, checked))
            # A control reruns when these change, and not for its student's temperature.
            control = (params.control_owner(name), student.control(), _variants(params, student.control(), checked))
            write_text(study.SCAN / "controls" / name, digest(*control))
    listing.save(study.LISTING)
    for stage in STAGES:
        write_text(study.SCAN / "code" / stage, fingerprint(f"meddistill.stages.{stage}"))
    write_text(study.SCAN / "turn", history.register_turn())
    write_text(study.SCAN / "store", store.identity())
    print(f"{sum(not entry.skipped for entry in listing.entries):,} files, from {listing.reading}")


def _variants(params: Params, settings: Control, checked: Memo) -> str:
    """Each model and weights file that a sweep can reach."""
    space = settings.sweep.space if settings.sweep else {}
    lists = {key: own for key in ("model", "pretrained") if isinstance(own := space.get(key), list)}
    trials = (settings.trial(dict(zip(lists, values, strict=True))) for values in product(*lists.values()))
    return " ".join(_weights(params, trial, checked) for trial in trials)


def _weights(params: Params, settings: Training, checked: Memo) -> str:
    """Refuse a model that can't be built, loaded or exported, before any work. That is slow, so ask once."""
    local = Path(settings.pretrained).expanduser() if isinstance(settings.pretrained, str) else None
    mark = digest(settings.model, file_digest(local) if local and local.is_file() else settings.pretrained)
    mode = settings.mode if isinstance(settings, Teacher) else "finetune"
    if settings.model in OUR_MODELS and not local:
        if mode == "probe" and settings.pretrained:
            raise UserError(
                f"`{settings.model}` has no pretrained weights, so `mode: probe` would freeze random ones. "
                "Set its `mode` to finetune or, if you mean it, its `pretrained` to false."
            )
        return mark
    size = settings.size or params.preprocess.size or USUAL_SIZE
    group_norm = bool(params.privacy) and isinstance(settings, Student)
    if checked.get(trial := digest(mark, size, mode, group_norm)) is None:
        from meddistill.evaluation.preflight import check_model
        from meddistill.models.classifier import Architecture

        check_model(Architecture(settings.model, 2, size, size, group_norm), settings.pretrained, mode)
        checked.put(trial, b"")
    return mark


def _claim_name(name: str, checked: Memo) -> None:
    """Refuse another study's name on a shared server, before any work."""
    if store.remote_uri() and checked.get(mark := digest(store.identity(), name, history.study_id())) is None:
        from meddistill.tracking.registry import claim

        claim(name, history.study_id(), has_run=(study.home() / study.DECISION).exists())
        checked.put(mark, b"")


if __name__ == "__main__":
    run_stage(main)
