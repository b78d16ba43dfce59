"""State in Redis that is wiped, reset, shared or of a later format."""

import pytest

from support.small_pipeline import configure, results


def ids_and_probabilities(project, *command):
    return [(row["id"], row["probability"]) for row in project.rows(*command)]


def items_queued(project):
    return project.status()["tasks"]["t"]["queue"]["items"]["queued"]


@pytest.mark.parametrize("shard", ["*", "2"])
def test_a_wipe_is_noticed_and_rebuilt_on_request(project, shard):
    before = results(configure(project, shards=3).run())
    project.wipe_redis(shard)
    for command in ("run", "status"):
        assert "Redis has lost the state" in project.fails(command)
    assert project.outcomes("t") == before["outcomes"]
    assert results(project.run("--rebuild")) == before
    assert project.status()["balanced"]


def test_two_pipelines_share_a_redis_but_not_an_output(new_project):
    first = configure(new_project(), name="shared")
    second = configure(new_project(), name="shared.2", seed=1)
    results_alone = results(first.run())
    second.run().ok("reset", "task", "t")
    second.wipe_redis()
    assert results(first) == results_alone
    third = configure(new_project(), output={"path": str(first.folder / ".streamsample/output/shared")})
    assert 'belongs to the pipeline "shared"' in third.fails("run")


def test_one_sample_or_task_is_reset_alone(new_project):
    project = configure(new_project()).run()
    [item] = project.rows("queue", "t", "--limit", 1)
    project.answer("t", [{"id": item["id"], "label": True}])
    untouched_sample = project.rows("sample", "s")
    queued_before = items_queued(project)

    fresh = configure(new_project())
    for pipeline in (project, fresh):
        pipeline.settings["samples"]["trace"] = {"rate": 0.02}
        pipeline.settings["tasks"]["t"]["feedback"] |= {"window": "10m", "hold": 0.5}
        pipeline.configure()
    assert "`streamsample reset sample trace`" in project.fails("run")
    project.ok("reset", "sample", "trace")
    assert "`streamsample reset task t`" in project.fails("run")
    assert project.ok("reset", "task", "t").out.startswith("Reset task t, sample rows.")

    for command in (("sample", "trace"), ("sample", "rows"), ("export", "t", "--source", "feedback")):
        assert ids_and_probabilities(project.run(), *command) == ids_and_probabilities(fresh.run(), *command) != []
    assert project.rows("sample", "s") == untouched_sample
    assert items_queued(project) == queued_before  # the budget is not spent again
    assert [row["id"] for row in project.rows("export", "t", "--source", "answer")] == [item["id"]]

    project.wipe_redis()
    project.run("--rebuild")
    assert ids_and_probabilities(project, "sample", "trace") == ids_and_probabilities(fresh, "sample", "trace")


def test_state_in_a_later_format_is_refused(project):
    with configure(project).run().session() as session:
        fingerprint_key = f"streamsample:{{{project.settings['name']}/0}}:terms"
        session.store.client.hset(fingerprint_key, "format", 3)
    for command in (["run"], ["export", "t"], ["reset", "task", "t"]):
        assert "has format 3, and this version reads 2" in project.fails(*command)
