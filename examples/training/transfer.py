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
    """Returns a vector for each text: the mean of its token vectors, scaled to length 1."""

    def fetch(name):
        return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=256)
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # One short text is too little work to share between threads.
    session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"), options)
    vectors = []
    for text in texts:
        ids = np.array([encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feed = {node.name: inputs[node.name] for node in session.get_inputs()}
        token_vectors = session.run(None, feed)[0][0]
        vectors.append(token_vectors.mean(axis=0))
    return normalize(vectors).round(5).tolist()


def mean_auc(data, column, label_count):
    """Trains on `label_count` rows and tests on the rest. Returns the mean AUC over ten draws and all classes."""
    rows = data.frame[[column]]
    targets = data.targets
    areas = []
    matrix = Encoding().fit(rows).transform(rows)  # The encoding uses no labels.
    for train, test in StratifiedShuffleSplit(10, train_size=label_count, random_state=0).split(rows, targets):
        model = LogisticRegression(max_iter=1000).fit(matrix[train], targets[train])
        for target, probabilities in zip(model.classes_, model.predict_proba(matrix[test]).T, strict=True):
            areas.append(roc_auc_score(targets[test] == target, probabilities))
    return np.mean(areas)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--text", required=True, metavar="COLUMN")
    parser.add_argument("--label", required=True, metavar="COLUMN")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="on Hugging Face, or a folder")
    parser.add_argument("--out", metavar="FILE", help='write the table with a column "vector"')
    args = parser.parse_args()

    table = Dataset.read(args.file, args.label, [args.text])
    text = table.column(args.text)
    data = Dataset.of(table.frame.assign(vector=embed(as_text(text), args.model)), args.label)
    if args.out:
        data.write(args.out)
    data = data.with_frame(data.frame[data.is_labelled].drop_duplicates(text.name))  # No text may be in train and test.
    print(f"Area under the ROC curve, on {len(data):,} different texts\n\nlabels   words  vectors")
    for label_count in (20, 50, 100, 400):
        if len(data.require_classes("the comparison")) <= label_count <= len(data) / 2:
            words_auc = mean_auc(data, text.name, label_count)
            vectors_auc = mean_auc(data, "vector", label_count)
            print(f"{label_count:6} {words_auc:7.3f} {vectors_auc:8.3f}")


if __name__ == "__main__":
    main()
