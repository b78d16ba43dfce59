import sys

from streamsample.cli.main import main

sys.exit(main())
