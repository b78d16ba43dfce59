"""Estimates with 95% intervals from weighted rows. Pure logic: no server and no wall clock.

`evidence` holds the rows, `quality`, `curves` and `delays` make figures of them with the methods in `intervals`, and
`breakdown` repeats those per period and per group. `drift` compares two samples. The manual has the theory.
"""
