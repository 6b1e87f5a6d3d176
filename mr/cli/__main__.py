"""`python -m mr.cli` is `spsv`."""

import sys

from mr.cli import main

sys.exit(main())
