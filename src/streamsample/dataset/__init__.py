"""Offline work on labelled tables: splits, audits of labels and of leakage, and steps that prepare training rows.

`table.Dataset` holds a table, and `steps` lists every step. The modules that the export and the audit of a task use
(`splits`, `findings`, `confident_learning`, `noise_model`) and `mixing` need only the core dependencies. The rest need
the extra `dataset`.
"""
