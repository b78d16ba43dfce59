"""The names under which each stage keeps its positions, counts and state. They are parts of Redis keys."""

EVENTS = "events"


def feedback(task: str) -> str:
    """The stage that counts the records of a task's label source. It is named as the source is in the config."""
    return f"tasks.{task}.feedback"


def sample(name: str) -> str:
    return f"sample:{name}"


def task(name: str) -> str:
    """Not a stage, but the name under which a task's resets are counted."""
    return f"task:{name}"


def queue(task: str) -> str:
    return f"queue:{task}"


def functions(task: str) -> str:
    return f"functions:{task}"


def function_votes(task: str) -> str:
    """The counts of each labelling function's votes."""
    return f"functions:{task}:votes"


def join_events(task: str) -> str:
    return f"held-events:{task}"


def join_labels(task: str) -> str:
    return f"held-labels:{task}"


def all_of_task(name: str) -> list[str]:
    """Every prefix under which a task has state, apart from the samples of its rows."""
    stages = [feedback(name), queue(name), functions(name), join_events(name), join_labels(name)]
    return [*stages, f"join:{name}", f"lessons:{name}", sample(f"training/{name}")]
