"""`python -m difftest` is the difftest command."""

import sys

from difftest.cli.main import main

sys.exit(main())
