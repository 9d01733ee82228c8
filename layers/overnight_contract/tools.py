"""The tools that a ticket can allow. Each driver maps them to its runtime's own."""

from enum import StrEnum


class Tool(StrEnum):
    READ_FILE = "read_file"
    GREP = "grep"
    APPLY_PATCH = "apply_patch"
    RUN_TESTS = "run_tests"
    SHELL = "shell"
    GIT_COMMIT = "git_commit"
    OPEN_PR = "open_pr"
