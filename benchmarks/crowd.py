"""The consensus of ten annotators an item, against majority vote, through the command line.

    python -m benchmarks.crowd FOLDER

FOLDER holds crowd_rte_answers.csv and crowd_rte_truth.csv, from Snow, O'Connor, Jurafsky and Ng (2008).
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks import data
from support.project import Project


def main(folder):
    truth = {row["question"]: int(row["truth"]) for row in data.read(Path(folder, "crowd_rte_truth.csv"))}
    answers, right = data.read(Path(folder, "crowd_rte_answers.csv")), defaultdict(list)
    for row in answers:
        right[row["question"]].append(int(row["answer"]) == truth[row["question"]])
    with tempfile.TemporaryDirectory() as place:
        project = Project(Path(place))
        project.append("events.jsonl", ({"id": item} for item in truth))
        task = {"classes": sorted(set(truth.values())), "queue": {"budget": "800/day", "overlap": 10}}
        project.configure(events={"path": "events.jsonl", "id": "id"}, tasks={"t": task}).run()
        project.answer("t", ({"id": r["question"], "label": r["answer"], "annotator": r["worker"]} for r in answers))
        rows = project.rows("export", "t")
        annotators = json.loads(project.ok("report", "t", "--json").out)["annotators"]
    assert len(rows) == len(truth)
    print(f"majority vote {fmean(0.5 if fmean(own) == 0.5 else fmean(own) > 0.5 for own in right.values()):.2%}")
    print(f"consensus     {fmean(row['label'] == truth[row['id']] for row in rows):.2%}")
    print(f"agreement     {annotators['agreement']:.1%}, alpha {annotators['alpha']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
