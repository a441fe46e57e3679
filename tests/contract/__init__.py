"""What tvmbuild has released, and every later release must keep: add to it, take nothing away.

These tests reach tvmbuild only as its users do, through the command and `tvmbuild.api`, so they
run unchanged against an earlier release. The files in `stored/` were written or accepted by a
release. They stand for the files that users keep, and are never regenerated.
"""
