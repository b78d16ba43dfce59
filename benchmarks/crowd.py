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


def majority_accuracy(answers, truth):
    """Returns the accuracy of a majority vote between two classes. A tie counts as half right."""
    hits_by_item = defaultdict(list)
    for row in answers:
        hits_by_item[row["question"]].append(int(row["answer"]) == truth[row["question"]])
    shares_right = [fmean(hits) for hits in hits_by_item.values()]
    return fmean(0.5 if share == 0.5 else share > 0.5 for share in shares_right)


def main(folder):
    truth = {row["question"]: int(row["truth"]) for row in data.read(Path(folder, "crowd_rte_truth.csv"))}
    answers = data.read(Path(folder, "crowd_rte_answers.csv"))
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        project.append("events.jsonl", ({"id": item} for item in truth))
        task = {"classes": sorted(set(truth.values())), "queue": {"budget": "800/day", "overlap": 10}}
        project.configure(events={"path": "events.jsonl", "id": "id"}, tasks={"t": task}).run()
        votes = [{"id": row["question"], "label": row["answer"], "annotator": row["worker"]} for row in answers]
        project.answer("t", votes)
        rows = project.rows("export", "t")
        annotators = json.loads(project.ok("report", "t", "--json").out)["annotators"]
    assert len(rows) == len(truth)
    print(f"majority vote {majority_accuracy(answers, truth):.2%}")
    print(f"consensus     {fmean(row['label'] == truth[row['id']] for row in rows):.2%}")
    print(f"agreement     {annotators['agreement']:.1%}, alpha {annotators['alpha']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
