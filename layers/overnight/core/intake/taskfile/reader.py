from dataclasses import dataclass, field

from pydantic import ValidationError

from overnight.core.intake.taskfile.decoding import decode
from overnight.core.intake.taskfile.document import Document, line_of
from overnight.core.intake.taskfile.errors import OverLimit, Problems, Unreadable, explain, shown
from overnight.core.intake.taskfile.json_loader import load_json, starts_like_json
from overnight.core.intake.taskfile.limits import MAX_FILE_BYTES, MAX_TASKS
from overnight.core.intake.taskfile.nodes import Items, Node, is_empty
from overnight.core.intake.taskfile.yaml_loader import load_yaml
from overnight.core.tracker.models import TicketLimits, TicketSpec
from overnight.kit.errors import Invalid, Problem, TooLarge


@dataclass(frozen=True)
class Task:
    """`repo`, `project` and `depends_on` are as written. Tasks are equal wherever they were read from."""

    name: str
    idempotency_key: str
    title: str | None
    repo: str | None
    project: str | None
    depends_on: list[str]
    spec: TicketSpec
    file: str = field(compare=False, repr=False)
    lines: dict[str, int] = field(compare=False, repr=False)

    def problem(self, field: str, message: str) -> Problem:
        """A problem at the line of a field such as `spec.dependsOn[1]`, or of its nearest parent that is present."""
        return Problem(file=self.file, line=line_of(self.lines, field), field=field, message=message)


def read_task_file(filename: str, content: bytes) -> list[Task]:
    """Every task in the file, or else `Invalid` with its problems, or `TooLarge`."""
    if len(content) > MAX_FILE_BYTES:
        raise _too_large(Problem(file=filename, message=f"is larger than {MAX_FILE_BYTES // 2**20} MB; split the file"))
    try:
        roots = _task_roots(_load(filename, decode(content)))
    except Unreadable as error:
        problem = Problem(file=filename, line=error.line, message=error.message)
        raise (_too_large(problem) if isinstance(error, OverLimit) else Invalid.of([problem])) from None

    problems = Problems(filename)
    documents = [Document(root, problems) for root in roots]
    _refuse_repeats(documents, problems)
    if problems:
        raise problems.error()
    return [_task(filename, document) for document in documents]


def _too_large(problem: Problem) -> TooLarge:
    return TooLarge(str(problem), problems=[problem])


def _load(filename: str, text: str) -> list[Node]:
    if not starts_like_json(text):
        return load_yaml(text)
    try:
        return load_json(text)
    except Unreadable as as_json:
        if isinstance(as_json, OverLimit) or filename.lower().endswith((".json", ".jsonc", ".jsonl", ".ndjson")):
            raise
        # YAML's flow style can start the same way.
        try:
            return load_yaml(text)
        except Unreadable as as_yaml:
            raise (as_yaml if as_yaml.line > as_json.line else as_json) from None


def _task_roots(documents: list[Node]) -> list[Node]:
    listed = (document.items if isinstance(document, Items) else [document] for document in documents)
    roots = [root for nodes in listed for root in nodes if not is_empty(root)]
    if not roots:
        raise Unreadable(1, "has no tasks; a task needs metadata.name and spec.objective")
    if len(roots) > MAX_TASKS:
        raise OverLimit(roots[MAX_TASKS].line, f"has more than {MAX_TASKS} tasks; split the file")
    return roots


def _refuse_repeats(documents: list[Document], problems: Problems) -> None:
    seen: dict[tuple[str, str], int] = {}
    for document in documents:
        key_path = "metadata.idempotencyKey" if "metadata.idempotencyKey" in document.values else "metadata.name"
        for what, path in (("name", "metadata.name"), ("idempotency key", key_path)):
            if (value := document.values.get(path)) is None:
                continue
            if (what, value) in seen:
                message = f"{shown(value)} is already the {what} of the task on line {seen[what, value]}"
                problems.add(document.lines[path], path, f"{message}; give each task its own")
                break
            seen[what, value] = document.lines[path]


def _task(filename: str, document: Document) -> Task:
    values = document.values
    try:
        spec = TicketSpec(**document.values_for(TicketSpec), limits=TicketLimits(**document.values_for(TicketLimits)))
    except ValidationError as invalid:
        # Each field has passed by itself, but the model has the last word.
        line = document.lines["spec"]
        found = [Problem(file=filename, line=line, field="spec", message=explain(error)) for error in invalid.errors()]
        raise Invalid.of(found) from None
    return Task(
        name=values["metadata.name"],
        idempotency_key=values.get("metadata.idempotencyKey", values["metadata.name"]),
        title=values.get("spec.title"),
        repo=values.get("spec.repo"),
        project=values.get("spec.fleet"),
        depends_on=values.get("spec.dependsOn", []),
        spec=spec,
        file=filename,
        lines=document.lines,
    )
