"""`python -m tinflow`."""

import sys

from tinflow.cli import main

sys.exit(main())
