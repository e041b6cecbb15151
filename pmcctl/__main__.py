import sys

from pmcctl.main import main

sys.exit(main())
