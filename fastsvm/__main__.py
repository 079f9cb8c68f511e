"""`python -m fastsvm`."""

import sys

from fastsvm._cli.main import main

sys.exit(main())
