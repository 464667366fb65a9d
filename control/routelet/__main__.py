"""`python -m routelet`."""

import sys

from routelet._cli import main

sys.exit(main())
