import os
import subprocess

_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "Dev",
    "GIT_AUTHOR_EMAIL": "dev@example.com",
    "GIT_COMMITTER_NAME": "Dev",
    "GIT_COMMITTER_EMAIL": "dev@example.com",
}


def git(folder, *args):
    done = subprocess.run(
        ["git", *map(os.fspath, args)], cwd=folder, env=_ENVIRONMENT, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).removesuffix("\n")


class Repository:
    """A bare repository, and a teammate's clone that pushes to it."""

    def __init__(self, folder, files=None, branch="main", init=()):
        self.path, self.clone, self.branch = folder / "remote.git", folder / "clone", branch
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--bare", f"--initial-branch={branch}", *init, self.path)
        git(folder, "init", f"--initial-branch={branch}", *init, self.clone)
        self.push(files or {"README.md": "A project.\n"}, "Begin")

    def git(self, *args):
        return git(self.path, *args)

    def push(self, files, message="A teammate's change", branch=None):
        ref = f"refs/heads/{branch or self.branch}"
        if self.git("for-each-ref", ref):
            git(self.clone, "fetch", self.path, ref)
            git(self.clone, "checkout", "--detach", "FETCH_HEAD")
        for name, content in files.items():
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        git(self.clone, "add", "--all", "--force")
        git(self.clone, "commit", "--message", message)
        git(self.clone, "push", self.path, f"HEAD:{ref}")
        return git(self.clone, "rev-parse", "HEAD")

    def subjects(self, branch=None):
        """Oldest first."""
        return self.git("log", "--reverse", "--format=%s", f"refs/heads/{branch or self.branch}").split("\n")

    def files(self, branch=None):
        return self.git("ls-tree", "-r", "-z", "--name-only", f"refs/heads/{branch or self.branch}").split("\0")[:-1]

    def read(self, name, branch=None):
        return self.git("show", f"refs/heads/{branch or self.branch}:{name}")

    def refs(self):
        return self.git("for-each-ref", "--format=%(refname)").split("\n")

    def holds(self, text):
        """Whether any object has this text, whether or not a ref leads to it."""
        return text in self.git("cat-file", "--batch-all-objects", "--batch")

    def hook(self, name, script):
        path = self.path / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def change(self, script, message="A teammate's change", branch=None):
        """Push what a shell script does to a clone of the default branch."""
        git(self.clone, "fetch", self.path, f"refs/heads/{self.branch}")
        git(self.clone, "checkout", "--force", "--detach", "FETCH_HEAD")
        shell(self.clone, script)
        git(self.clone, "commit", "--message", message)
        git(self.clone, "push", self.path, f"HEAD:refs/heads/{branch or self.branch}")
        return git(self.clone, "rev-parse", "HEAD")


def shell(folder, script):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=_ENVIRONMENT, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr + done.stdout
    return os.fsdecode(done.stdout).removesuffix("\n")


def contents(folder, tree):
    """Each path's bytes. A submodule's are its commit id."""
    found = {}
    for line in git(folder, "ls-tree", "-r", "-z", tree).split("\0")[:-1]:
        details, _, name = line.partition("\t")
        _, kind, object_id = details.split()
        command = ["git", "cat-file", "blob", object_id]
        found[name] = (
            subprocess.check_output(command, cwd=folder, env=_ENVIRONMENT) if kind == "blob" else object_id.encode()
        )
    return found


ODD_NAMES = [
    "with space ",
    'it\'s "quoted"',
    "two\nlines",
    "return\r",
    "tab\there",
    "--force",
    "*",
    "[a-z]?",
    ":(top)magic",
    "back\\slash",
    "#hash",
    "!bang",
    "HEAD",
    "größe/日本語",
    os.fsdecode(b"latin-\xe9\xff"),
]
