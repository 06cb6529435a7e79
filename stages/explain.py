"""Draw Grad-CAM and SHAP for each class and for the worst errors, and write the report."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.data.dataset import Dataset
from meddistill.data.manifest import read_rows
from meddistill.evaluation.report import report
from meddistill.files import read_json, write_text


def main(params: Params) -> None:
    page = report(
        read_json(study.EVALUATION),
        read_json(study.TEACHER_TABLE),
        Dataset(study.DATASET),
        read_rows(study.MANIFEST),
        study.EXPORTED,
        params.explain,
        study.HEATMAPS,
        synthetic=params.data is None,
    )
    write_text(study.REPORT, page)


if __name__ == "__main__":
    run_stage(main)
