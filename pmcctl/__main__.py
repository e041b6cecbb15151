import sys

from pmcctl.cli.main import main

sys.exit(main())
