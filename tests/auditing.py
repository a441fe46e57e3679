from tvmbuild import audit as entry


def audit(targets=(), progress=lambda _: None, **options):
    """Return the result of the request with these fields."""
    return entry.audit(entry.Request([*targets], **options), progress)
