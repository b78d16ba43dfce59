"""Stands in for an annotator: reads queue items from stdin, and prints their true labels as CSV."""

import csv
import json
import sys

from traffic import traffic

_, chargebacks = traffic()
frauds = {chargeback["payment_id"] for chargeback in chargebacks}
answers = csv.writer(sys.stdout, lineterminator="\n")
answers.writerow(["id", "label"])
for item in map(json.loads, sys.stdin):
    answers.writerow([item["id"], "yes" if item["id"] in frauds else "no"])
