"""Feeds a pretrained sentence encoder's vectors in as features, and compares them with plain words at few labels.

    pip install onnxruntime 'tokenizers>=1' huggingface_hub  # beside streamsample's extra "dataset"
    python examples/training/transfer.py messages.csv --text text --label label --out embedded.parquet

The first run downloads all-MiniLM-L6-v2 (90 MB). Every command that reads a table takes the file that --out writes.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import normalize
from tokenizers import Tokenizer, Truncation

from streamsample.dataset.encoding import Encoding, as_text
from streamsample.dataset.table import Dataset


def embed(texts, model):
    """The mean of each text's token vectors, at length 1."""

    def fetch(name):
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=256)
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a single short text is too little work to share
    session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"), options)
    vectors = []
    for text in texts:
        ids = np.array([encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(
            session.run(None, {own.name: inputs[own.name] for own in session.get_inputs()})[0][0].mean(axis=0)
        )
    return normalize(vectors).round(5).tolist()


def auc(data, column, labels):
    """The mean over the classes and ten draws of that many labelled rows, each judged on all the others."""
    rows, targets, areas = data.frame[[column]], data.targets, []
    matrix = Encoding().fit(rows).transform(rows)  # which uses no label
    for train, test in StratifiedShuffleSplit(10, train_size=labels, random_state=0).split(rows, targets):
        model = LogisticRegression(max_iter=1000).fit(matrix[train], targets[train])
        for own, chances in zip(model.classes_, model.predict_proba(matrix[test]).T, strict=True):
            areas.append(roc_auc_score(targets[test] == own, chances))
    return np.mean(areas)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--text", required=True, metavar="COLUMN")
    parser.add_argument("--label", required=True, metavar="COLUMN")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="on Hugging Face, or a folder")
    parser.add_argument("--out", metavar="FILE", help='write the table with a column "vector"')
    args = parser.parse_args()

    given = Dataset.read(args.file, args.label, [args.text])
    text = given.column(args.text)
    data = Dataset.of(given.frame.assign(vector=embed(as_text(text), args.model)), args.label)
    if args.out:
        data.write(args.out)
    data = data.with_frame(data.frame[data.is_labelled].drop_duplicates(text.name))  # no text on both sides
    print(f"Area under the ROC curve, on {len(data):,} different texts\n\nlabels   words  vectors")
    for labels in (20, 50, 100, 400):
        if len(data.require_classes("the comparison")) <= labels <= len(data) / 2:
            print(f"{labels:6} {auc(data, text.name, labels):7.3f} {auc(data, 'vector', labels):8.3f}")


if __name__ == "__main__":
    main()
