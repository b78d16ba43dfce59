"""Training sets: exports of what the pipeline has labelled, and work on those or on any table.

The export and the pipeline's label audit need only the core. The rest needs the extra `dataset`.
"""
