"""The users and groups of every machine in a world."""

import grp
import pwd

GIDS = {"root": 0, "admins": 2001, "vision": 2002, "speech": 2003, "gpuco": 990}
GROUP_OF = {"root": "root", "ada": "vision", "bob": "vision", "eve": "speech", "ops": "admins", "gpuco": "gpuco"}
UIDS = {"root": 0, "ada": 1001, "bob": 1002, "eve": 1003, "ops": 1004, "gpuco": 990}
STUDENTS = [f"student{number}" for number in range(1, 10)]
GIDS["course"] = 2004
GROUP_OF |= dict.fromkeys(STUDENTS, "course")
UIDS |= {name: uid for uid, name in enumerate(STUDENTS, 1101)}
_NAMES = {uid: name for name, uid in UIDS.items()}
_GROUPS = {gid: name for name, gid in GIDS.items()}


def by_name(name):
    return pwd.struct_passwd((name, "x", UIDS[name], GIDS[GROUP_OF[name]], "", f"/home/{name}", "/bin/sh"))


def by_uid(uid):
    return by_name(_NAMES[uid])


def group_by_name(name):
    return grp.struct_group((name, "x", GIDS[name], [user for user, group in GROUP_OF.items() if group == name]))


def group_by_gid(gid):
    return group_by_name(_GROUPS[gid])


def groups_of(name, gid):
    return [by_name(name).pw_gid]
