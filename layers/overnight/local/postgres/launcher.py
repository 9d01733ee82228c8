"""A script that becomes a PostgreSQL program: `launcher.py PARENT_PID DATA_FOLDER PROGRAM [ARGUMENT]...`.

PostgreSQL refuses to run as root, yet has to reach folders that only root may enter. So root becomes `nobody` in a
user namespace, where it still owns its files; or, without namespaces, the real `nobody` with root's access to files.
It runs without site-packages, so it imports only the standard library.
"""

import ctypes
import os
import pwd
import signal
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_PR_SET_PDEATHSIG, _PR_SET_SECUREBITS, _PR_CAP_AMBIENT = 1, 28, 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 4
_CAP_DAC_OVERRIDE = 1
_CAPABILITY_VERSION_3 = 0x20080522


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _prctl(option: int, first: int, second: int = 0) -> None:
    _libc("prctl", option, *map(ctypes.c_ulong, (first, second, 0, 0)))


def _enter_namespace(user: pwd.struct_passwd) -> None:
    uid, gid = os.geteuid(), os.getegid()
    _libc("unshare", _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user.pw_uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{user.pw_gid} {gid} 1")


def _namespace_serves(user: pwd.struct_passwd, data: Path, program: str) -> bool:
    """Tried in a child, as there is no way back out. Inside, root can no longer enter other users' folders."""
    if (child := os.fork()) == 0:
        serves = False
        try:
            _enter_namespace(user)
            serves = os.access(program, os.X_OK) and os.access(data.parent, os.W_OK)
        finally:
            os._exit(0 if serves else 1)
    return os.waitpid(child, 0)[1] == 0


def _switch_user(user: pwd.struct_passwd) -> None:
    # Without this bit, setuid drops the capability and access(2) ignores it.
    _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    kept = 1 << _CAP_DAC_OVERRIDE
    _libc("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)(kept, kept, kept))
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_DAC_OVERRIDE)


def _hand_over(data: Path, uid: int, gid: int) -> None:
    """PostgreSQL must own its data, and the last start may have gone the other way."""
    if data.stat().st_uid != uid:
        # The folder comes last, so that an interrupted handover is taken up again.
        for path in (*data.rglob("*"), data):
            os.lchown(path, uid, gid)


def _leave_root(data: Path, program: str) -> None:
    nobody = pwd.getpwnam("nobody")
    if _namespace_serves(nobody, data, program):
        _hand_over(data, os.geteuid(), os.getegid())
        _enter_namespace(nobody)
    else:
        _hand_over(data, nobody.pw_uid, nobody.pw_gid)
        _switch_user(nobody)


def main(parent: str, data: str, *command: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        if os.geteuid() == 0:
            try:
                _leave_root(Path(data), command[0])
            except (OSError, KeyError) as error:
                sys.exit(f"PostgreSQL refuses root, and root cannot change user here ({error}). Run as another user.")
        # A fast shutdown when the parent dies. This comes last, since a change of user clears it.
        _prctl(_PR_SET_PDEATHSIG, signal.SIGINT)
    if os.getppid() != int(parent):
        sys.exit("The process that asked for PostgreSQL has ended.")
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"Could not run {command[0]}: {error.strerror}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
