import sys

from itemlens.cli import main

if __name__ == "__main__":
    sys.exit(main())
