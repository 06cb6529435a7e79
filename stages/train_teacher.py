"""Fine-tune one entry of `teachers`."""

from meddistill.stages import run_stage
from meddistill.stages.training import train_and_log

from meddistill import study
from meddistill.config.params import Params
from meddistill.training.teacher import train_teacher


def main(params: Params, name: str) -> None:
    settings, tags = params.teachers[name], {"role": "teacher", "teacher": "none"}
    train_and_log(params, name, tags, study.TEACHERS / name, lambda job, _: (train_teacher(job, settings), settings))


if __name__ == "__main__":
    run_stage(main)
