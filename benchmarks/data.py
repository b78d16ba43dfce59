"""Public data sets, read from a folder that the caller names. The performance page credits each."""

import csv
import gzip

# By name: the file, its label, and the columns that would give the label away.
SETS = {
    "bank_marketing": ("bank_marketing.csv.gz", "y", ["duration"]),
    "weather": ("weather.csv", "target", []),
    "shuttle": ("shuttle.csv.gz", "class", []),
    "sms_spam": ("sms_spam.csv", "label", []),
}


def read(path):
    """Returns the rows of a CSV file, which may be gzipped."""
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def load(folder, name):
    """Returns a data set's features, as a dict per row, and its labels."""
    file, label, leaks = SETS[name]
    rows = read(folder / file)
    features = [{key: typed(value) for key, value in row.items() if key not in (label, *leaks)} for row in rows]
    return features, [row[label] for row in rows]


def typed(value):
    """Returns a cell as a number if it is one."""
    try:
        return float(value)
    except ValueError:
        return value
