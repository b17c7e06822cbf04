import sys

from ppdet_lite.cli import main

sys.exit(main())
