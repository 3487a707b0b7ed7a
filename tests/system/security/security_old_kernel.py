"""Runs a command as on a kernel without Landlock: a seccomp filter makes that system call unknown to it."""

import ctypes
import errno
import os
import struct
import sys

LANDLOCK_CREATE_RULESET = 444
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
FAIL = 0x0005_0000
ALLOW = 0x7FFF_0000
SET_NO_NEW_PRIVS = 38
SET_SECCOMP = 22
FILTER = 2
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
