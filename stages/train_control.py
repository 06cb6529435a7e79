"""Train one student's architecture with no teacher, and with all its other settings."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import CONTROL_SUFFIX, Params
from meddistill.files import write_json


def main(params: Params, student: str) -> None:
    out = study.CONTROLS / student
    if (owner := params.control_owner(student)) != student:
        write_json(out / "shared.json", {"with": owner})
        return
    from meddistill.stages.tuning import tune_and_log

    from meddistill.training.student import train_control

    settings, tags = params.students[student].control(), {"role": "control", "teacher": "none"}
    tune_and_log(params, student + CONTROL_SUFFIX, tags, out, settings, train_control)


if __name__ == "__main__":
    run_stage(main)
