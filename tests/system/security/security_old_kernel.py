"""Runs a command as on a kernel without Landlock: a seccomp filter makes that system call unknown to it."""

import ctypes
import errno
import os
import struct
import sys

LANDLOCK_CREATE_RULESET = 444
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2
STEPS = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, LANDLOCK_CREATE_RULESET),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (RETURN, 0, 0, ALLOW),
]

if __name__ == "__main__":
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in STEPS))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(STEPS), ctypes.addressof(steps))) == 0
    os.execv(sys.argv[1], sys.argv[1:])
