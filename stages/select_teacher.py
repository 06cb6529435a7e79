"""Rank the teachers on validation data."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.evaluation.ranking import rank_teachers
from meddistill.files import file_digest, read_json, write_json


def main(params: Params) -> None:
    records = {name: read_json(study.TEACHERS / name / "record.json") for name in params.teachers}
    classes = read_json(study.DATASET / "dataset.json")["classes"]
    ranking = rank_teachers(records, params.select_teacher, params.metric, classes)
    write_json(study.TEACHER_TABLE, ranking)
    for rank, row in enumerate(ranking, start=1):
        # A bank depends on one rank's folder, so it is filled again only when that teacher changes.
        weights = file_digest(study.TEACHERS / row["name"] / "weights.safetensors")
        write_json(study.RANKING / str(rank) / "teacher.json", {"name": row["name"], "weights": weights})
        print(f"{rank}. {row['name']}: validation {params.metric} {row[params.metric]:.4f}, ranks {row['ranks']}")


if __name__ == "__main__":
    run_stage(main)
