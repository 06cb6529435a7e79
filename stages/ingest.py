"""Read every listed image, group patients and copies, split, and check."""

from meddistill.stages import run_stage

from meddistill import study
from meddistill.config.params import Params
from meddistill.data.audit import write_audit
from meddistill.data.extras import with_table_columns
from meddistill.data.ingest import ingest
from meddistill.data.ledger import open_ledger
from meddistill.data.listing import Listing
from meddistill.data.manifest import COLUMNS, read_rows, write_rows
from meddistill.pages import discard


def main(params: Params) -> None:
    discard(study.AUDIT)
    listing = Listing.load(study.LISTING)
    with open_ledger(study.home() / study.HISTORY, study.SPLITS) as ledger:
        if not ledger.splits and study.MANIFEST.exists():
            print(f"{study.HISTORY} and {study.SPLITS} are gone, so the sides are taken from {study.MANIFEST}.")
            ledger.restore(read_rows(study.MANIFEST), params.ingest)
        data = ingest(listing, params.ingest, params.intensity, ledger, study.home() / study.CACHE)
    print(write_audit(data, params.intensity, study.AUDIT, listing.findings))
    data.raise_problems(study.AUDIT)
    write_rows(with_table_columns(data.manifest[COLUMNS], listing), study.MANIFEST)


if __name__ == "__main__":
    run_stage(main)
