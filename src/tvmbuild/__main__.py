"""`python -m tvmbuild`."""

import sys

from tvmbuild.cli import main

if __name__ == "__main__":
    sys.exit(main())
