"""Always runs, and is quick. It writes down what DVC can't see: source files, our code, weights and the store."""

from pathlib import Path

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.config.training import OUR_MODELS, Training
from meddistill.data.memo import Memo
from meddistill.data.scan import scan
from meddistill.files import digest, file_digest, write_text
from meddistill.fingerprint import fingerprint
from meddistill.suitability import check_suitable
from meddistill.tracking import store

STAGES = (
    *("ingest", "preprocess", "train_teacher", "select_teacher", "soft_labels"),
    *("distill", "train_control", "evaluate", "explain", "register"),
)


def main(params: Params) -> None:
    home = study.home()
    listing = scan(params.data, params.ingest, home / "data", home / study.CACHE, base=home)
    check_suitable(params, listing)
    with Memo(home / study.CACHE / "models.db") as checked:
        for name, teacher in params.teachers.items():
            write_text(study.SCAN / "teachers" / name, _weights(teacher, checked))
        for name, student in params.students.items():
            write_text(study.SCAN / "students" / name, weights := _weights(student, checked))
            # A control reruns when these change, and not for its student's temperature.
            control = (params.control_owner(name), student.control(), weights)
            write_text(study.SCAN / "controls" / name, digest(*control))
    listing.save(study.LISTING)
    for stage in STAGES:
        write_text(study.SCAN / "code" / stage, fingerprint(f"meddistill.stages.{stage}"))
    write_text(study.SCAN / "store", store.identity())
    print(f"{sum(not entry.skipped for entry in listing.entries):,} files, from {listing.reading}")


def _weights(settings: Training, checked: Memo) -> str:
    """Refuse an unknown model, or weights that can't be had, before any work. Asking timm is slow, so ask once."""
    local = Path(settings.pretrained).expanduser() if isinstance(settings.pretrained, str) else None
    mark = digest(settings.model, file_digest(local) if local and local.is_file() else settings.pretrained)
    if settings.model not in OUR_MODELS and checked.get(mark) is None:
        from meddistill.models.backbones import find_weights

        find_weights(settings.model, settings.pretrained)
        checked.put(mark, b"")
    return mark


if __name__ == "__main__":
    run_stage(main)
