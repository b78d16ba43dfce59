"""Finds the wrong grades in student-grades.csv, and trains a spam filter from labelling functions alone.

    python -m benchmarks.wrong_labels FOLDER

It needs the extra `bench`.
"""

import sys
from pathlib import Path

import numpy as np
from cleanlab.count import compute_confident_joint
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from xgboost import XGBClassifier

from streamsample.dataset.confident_learning import confident_joint
from streamsample.dataset.encoding import Encoding
from streamsample.dataset.label_audit import audit_labels
from streamsample.dataset.table import Dataset
from streamsample.dataset.weak_labels import label_by_functions

RULES = {
    "plea": {"field": "CONTENT", "regex": r"(?i)subscri|please|plz|follow|visit", "label": 1},
    "check": {"field": "CONTENT", "regex": r"(?i)check\b.{0,20}\b(out|my)", "label": 1},
    "mine": {"field": "CONTENT", "regex": r"(?i)\b(my|our) (\w+ )?(channel|videos?|music|page|cover)", "label": 1},
    "link": {"field": "CONTENT", "regex": r"(?i)https?:|www\.|\.com", "label": 1},
    "money": {"field": "CONTENT", "keywords": ["money", "free", "earn", "win"], "label": 1},
    "about_the_song": {"field": "CONTENT", "keywords": ["song", "views", "love", "best"], "label": 0},
    "short": {"field": "CONTENT", "regex": r"^\W*(\w+\W*){0,4}+$", "label": 0},
}


def grades(folder):
    """Prints how many wrong grades the audit finds, and how far dropping its suspects cuts a model's test error."""
    data = Dataset.read(folder / "student-grades.csv", "noisy_letter_grade", ignore=["letter_grade"])
    frame = data.frame
    labels = data.targets.astype(int)
    truth = np.array([data.classes.index(grade) for grade in frame.letter_grade])
    is_wrong = labels != truth
    features = np.column_stack([frame[["exam_1", "exam_2", "exam_3"]], frame.notes.factorize()[0]])

    def test_error(train, test):
        return 1 - XGBClassifier().fit(features[train], labels[train]).score(features[test], truth[test])

    results = []
    for seed in range(10):
        train, test = train_test_split(np.arange(len(data)), test_size=0.25, random_state=seed)
        suspects = train[audit_labels(data.with_frame(frame.iloc[train]))["suspects"]]
        recall = is_wrong[suspects].sum() / is_wrong[train].sum()
        precision = is_wrong[suspects].mean()
        before = test_error(train, test)
        after = test_error(np.setdiff1d(train, suspects), test)
        probabilities = cross_val_predict(XGBClassifier(), features[train], labels[train], method="predict_proba")
        joint = confident_joint(labels[train], probabilities).counts
        is_same_joint = np.array_equal(joint, compute_confident_joint(labels[train], probabilities))
        results.append((recall, precision, before, after, 1 - after / before, is_same_joint))
    recall, precision, before, after, cut, same = np.mean(results, axis=0)
    print(f"Found {recall:.1%} of the wrong labels, at {precision:.1%} precision")
    print(
        f"Test error {before:.1%} to {after:.1%}, a cut of {cut:.1%}; the joint is cleanlab's in {same:.0%} of splits"
    )


def spam(folder):
    """Prints the accuracy on each video's comments of a model trained on the others, labelled by RULES alone."""
    comments = Dataset.read(folder / "youtube_spam.csv", "CLASS")
    for video in comments.frame.VIDEO.unique():
        test = comments.frame[video == comments.frame.VIDEO]
        unlabelled = comments.with_frame(comments.frame[video != comments.frame.VIDEO].assign(CLASS=None))
        train = label_by_functions(unlabelled, RULES).frame.dropna(subset="CLASS")
        encoding = Encoding().fit(train[["CONTENT"]])
        model = LogisticRegression(class_weight="balanced").fit(encoding.transform(train), train.CLASS.astype(int))
        print(f"{video}: {model.score(encoding.transform(test), test.CLASS.astype(int)):.1%} of {len(test)} comments")


if __name__ == "__main__":
    grades(Path(sys.argv[1]))
    spam(Path(sys.argv[1]))
