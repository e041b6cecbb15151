import sys

from pmcd.main import main

sys.exit(main())
