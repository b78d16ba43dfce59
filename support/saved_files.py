"""Reads small files back, directly or through a pipeline."""

from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.reading import read_records


def save_and_read(path, content, **wanted_columns):
    """Returns the records of a file with exactly this text, line ends included."""
    path.write_text(content, "utf-8", newline="")
    return list(read_records(path, WantedColumns(**wanted_columns)))


def sample_all(project, name, **events):
    """Configures a sample that keeps every row of a small file."""
    return project.configure(events={"path": name, **events}, samples={"s": {"size": 99}})


def sampled_values(project, field):
    """Runs the pipeline, and returns a field's values in the sample."""
    return sorted(row["event"][field] for row in project.run().rows("sample", "s"))
