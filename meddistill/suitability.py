"""Refusing, before any work, params that the data can't serve."""

from meddistill.config.params import EACH, Params
from meddistill.data.listing import Listing
from meddistill.errors import UserError


def labelled_domains(params: Params, listing: Listing) -> list[str]:
    found = {entry.domain for entry in listing.entries if entry.label and not entry.skipped}
    return sorted(name for name in found if name and name in (params.ingest.domains or found))


def check_suitable(params: Params, listing: Listing) -> None:
    labels = {params.ingest.label_map.get(entry.label, entry.label) or "" for entry in listing.entries} - {""}
    if labels and (unknown := set(params.select_teacher.benign_classes) - labels):
        classes = ", ".join(sorted(labels))
        raise UserError(f"select_teacher.benign_classes: `{unknown.pop()}` is not a class. The data has {classes}.")
    _check_domains(params, listing)


def _check_domains(params: Params, listing: Listing) -> None:
    found = {entry.domain for entry in listing.entries if not entry.skipped} - {""}
    found &= set(params.ingest.domains or found)
    has = f"The data has {', '.join(sorted(found)) or 'no `domain` column'}."
    models = {f"teachers.{name}": teacher for name, teacher in params.teachers.items()}
    for key, teacher in models.items():
        if teacher.adversarial_weight and len(found) - bool(params.privacy) < 2:
            besides = " besides the protected one" if params.privacy else ""
            raise UserError(f"{key} is domain-adversarial, which takes two domains or more{besides}. {has}")
    if params.target_domain is not None and params.target_domain not in found:
        raise UserError(f"target_domain `{params.target_domain}` is not in the data. {has}")
    if params.privacy and len(found) < 2:
        raise UserError(f"privacy needs a second domain, as teachers may not read the protected one. {has}")
    for key, model in (models | {f"students.{name}": student for name, student in params.students.items()}).items():
        for domain in model.domains:
            if domain in ("target", "source", EACH) and domain not in found and params.target_domain is None:
                raise UserError(f"{key}.domains needs a target: set target_domain. {has}")
            if domain not in {*found, "target", "source"}:
                raise UserError(f"{key}.domains: `{domain}` is not in the data. {has}")
