"""Filter and resize each image into the pixel store, and weigh the classes."""

from meddistill.stages import run_stage

from meddistill import history, study
from meddistill.config.params import Params
from meddistill.data.dataset import build_dataset, check_protected
from meddistill.data.ledger import CURRENT
from meddistill.data.manifest import read_rows


def main(params: Params) -> None:
    manifest, private = read_rows(study.MANIFEST), params.privacy is not None
    if params.privacy:
        check_protected(manifest, params.target_domain, params.privacy.delta)
    build_dataset(
        manifest,
        study.DATASET,
        params.preprocess,
        params.intensity,
        params.target_domain,
        private,
        params.seed,
        split_id=(study.SPLITS / CURRENT).read_text(),
        salt=history.study_id(),
    )


if __name__ == "__main__":
    run_stage(main)
