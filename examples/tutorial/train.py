"""Fits a model to an export's training split, and compares it with production on the test split."""

import sys

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

rows = pd.read_parquet(sys.argv[1])
train = rows[rows["split"] == "train"]
test = rows[rows["split"] == "test"]
features = ["event.features.amount", "event.features.abroad"]

model = HistGradientBoostingClassifier(max_depth=2, random_state=0)
model.fit(train[features], train["label"], sample_weight=train["sample_weight"])

print(f"{len(train):,} rows to train on, {len(test):,} to test on")
for name, scores in [("production", test["event.p_fraud"]), ("new model", model.predict_proba(test[features])[:, 1])]:
    print(f"{name:10}  AUC {roc_auc_score(test['label'], scores, sample_weight=test['sample_weight']):.3f}")
