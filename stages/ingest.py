"""Read every listed image, group patients and copies, split, and check."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.data.audit import write_audit
from meddistill.data.ingest import ingest
from meddistill.data.listing import Listing
from meddistill.data.manifest import COLUMNS, write_rows


def main(params: Params) -> None:
    listing = Listing.load(study.LISTING)
    data = ingest(listing, params.ingest, params.intensity, study.SPLITS, study.home() / study.CACHE)
    print(write_audit(data, params.intensity, study.AUDIT))
    data.raise_problems(study.AUDIT)
    write_rows(data.manifest[COLUMNS], study.MANIFEST)


if __name__ == "__main__":
    run_stage(main)
