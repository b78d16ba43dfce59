"""Stands in for a person: answers the queue items on stdin, as CSV, from the made-up truth."""

import csv
import json
import sys

from traffic import traffic

frauds = {chargeback["payment_id"] for chargeback in traffic()[1]}
answers = csv.writer(sys.stdout, lineterminator="\n")
answers.writerow(["id", "label"])
for item in map(json.loads, sys.stdin):
    answers.writerow([item["id"], "yes" if item["id"] in frauds else "no"])
