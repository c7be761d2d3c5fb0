"""Turns a run's history into alerts. Nothing here reads a file or the wall clock.

`engine` applies the rules, which are in `rules/` by subject. `rule` defines what a rule is given
and what it returns. Rules find their episodes with `detectors`, and share the measurements in
`rolling`, `curves` and `eval_rises`.
"""
