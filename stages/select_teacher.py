"""Rank the teachers on validation data."""

import numpy as np
from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.data.dataset import Dataset
from meddistill.evaluation.predictions import VAL_LOGITS
from meddistill.evaluation.ranking import rank_teachers, worth_combining
from meddistill.files import file_digest, read_json, write_json


def main(params: Params) -> None:
    records = {name: read_json(study.TEACHERS / name / "record.json") for name in params.teachers}
    data = Dataset(study.DATASET)
    ranking = rank_teachers(records, params.select_teacher, data.classes)
    write_json(study.TEACHER_TABLE, ranking)
    names = [row["name"] for row in ranking]
    logits = {name: np.load(study.TEACHERS / name / VAL_LOGITS) / records[name]["temperature"] for name in names}
    teams = {str(rank): [name] for rank, name in enumerate(names, start=1)}
    teams["best"] = worth_combining(logits, data, params.metric)
    weights = {name: file_digest(study.TEACHERS / name / "weights.safetensors") for name in names}
    for folder, team in teams.items():
        # A bank depends on one of these folders, so it is filled again only when those teachers change.
        write_json(study.RANKING / folder / "teachers.json", {name: weights[name] for name in sorted(team)})
    for rank, row in enumerate(ranking, start=1):
        print(f"{rank}. {row['name']}: validation score {row['score']:.4f}, {params.metric} {row[params.metric]:.4f}")
    print(f"Best together: {', '.join(teams['best'])}")


if __name__ == "__main__":
    run_stage(main)
