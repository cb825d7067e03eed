"""`python -m pliant` is the same as `pliant`."""

import sys

from pliant._cli import main

sys.exit(main())
