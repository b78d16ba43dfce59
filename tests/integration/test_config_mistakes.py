"""Mistakes that only a command can find: a config that does not fit the stored state, or lacks a name."""

from support.project import T0


def test_a_change_that_would_make_the_state_wrong_is_refused(project):
    project.append("e.jsonl", [{"id": 1, "ts": T0}])
    project.configure(events={"path": "e.jsonl"}, samples={"s": {"size": 5, "every": "1h"}}).run()
    error = project.configure(samples={"s": {"size": 5, "every": "2h"}}).fails("run")
    assert 'samples.s.every = "2h" does not fit the stored state, which was made with "1h"' in error
    assert len(project.configure(samples={"renamed": {"size": 5, "every": "2h"}}).run().rows("sample", "renamed")) == 1
    assert "seed = 1 does not fit" in project.configure(seed=1).fails("sample", "renamed")


def test_unknown_names_list_the_known_ones(project):
    project.configure(events={"path": "e.jsonl"}, samples={"monitor": {"size": 5}}, tasks={"t": {"numeric": True}})
    assert 'there is no sample "monitr"; did you mean "monitor"?' in project.fails("sample", "monitr")
    assert 'there is no task "x"; choices: t' in project.fails("export", "x")
    assert "has no queue" in project.fails("queue", "t")
    assert "e.jsonl: No such file" in project.fails("run")
