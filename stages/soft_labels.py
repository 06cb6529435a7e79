"""Fill the bank of one entry of `sources`."""

from pathlib import Path

from meddistill.stages import run_stage
from meddistill.stages.training import make_job

from meddistill import study
from meddistill.config.params import Params
from meddistill.files import read_json
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.trained import load_model


def main(params: Params, name: str) -> None:
    settings = params.sources[name]
    origin = Path(settings.origin)
    if origin == study.RANKING:
        folders = [study.TEACHERS / teacher for teacher in sorted(settings.teachers or params.teachers)]
    elif origin.parent == study.RANKING:
        folders = [study.TEACHERS / teacher for teacher in read_json(origin / "teachers.json")]
    else:
        folders = [origin]
    tutors = [
        Tutor(
            f"{folder.parent.name}/{folder.name}",
            load_model(folder),
            read_json(folder / "record.json")["temperature"],
        )
        for folder in folders
    ]
    fill_bank(make_job(params, f"Bank {name}"), tutors, settings).save(study.BANKS / name)


if __name__ == "__main__":
    run_stage(main)
