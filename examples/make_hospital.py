"""Print the tutorial's table: invented admissions, saved as a hospital's spreadsheet would export them."""

import argparse
import sys

from anonlib.app.hospital import PATIENTS, export

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", nargs="?", type=int, default=PATIENTS, help="how many (default: %(default)s)")
    export(sys.stdout, parser.parse_args().patients)
