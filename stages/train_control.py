"""Train one student's architecture with no teacher."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import CONTROL_SUFFIX, Params
from meddistill.files import write_json


def main(params: Params, student: str) -> None:
    out = study.CONTROLS / student
    if (owner := params.control_owner(student)) != student:
        write_json(out / "shared.json", {"with": owner})
        return
    from meddistill.stages.training import train_and_log

    from meddistill.training.teacher import train_control

    settings, tags = params.students[student].control(), {"role": "control", "teacher": "none"}
    train_and_log(params, student + CONTROL_SUFFIX, tags, out, lambda job, _: (train_control(job, settings), settings))


if __name__ == "__main__":
    run_stage(main)
