"""The kinds of jobs in a repository's checkouts, and what one kind takes over from another."""

from hypothesis import given
from hypothesis import strategies as st

from gpuco.learn.knowledge import Knowledge
from gpuco.learn.repositories import MAX_LISTED, Repositories
from gpuco.learn.tree import RunTimeTree
from gpuco.model.checkout import Checkout
from gpuco.model.job import Kind
from gpuco.model.profile import Run


def seen(repositories, root, marks, folder="", known_as=None):
    return repositories.with_checkout(f"{root}/{folder}".rstrip("/"), Checkout(tuple(marks), folder, (root,), known_as))


def all_of(*checkouts):
    repositories = Repositories()
    for each in checkouts:
        repositories, _ = seen(repositories, *each)
    return repositories


def test_programs_and_scripts_in_any_checkout_are_named_from_the_folder():
    kind_of = all_of(("/a", "r", "sub"), ("/a/trees/b", "r", "sub"), ("/ab", "x", "sub")).kind_of
    expected = Kind("ada", "/a/sub", "../.venv/bin/python", "train.py")
    assert kind_of(expected) == expected
    assert kind_of(Kind("ada", "/a/trees/b/sub", "/a/.venv/bin/python", "/a/trees/b/sub/train.py")) == expected
    assert kind_of(Kind("ada", "/a/trees/b/sub", "../../../.venv/bin/python", "train.py")) == expected
    for apart in (Kind("ada", "/a/sub", "/usr/bin/python", "/ab/train.py"), Kind("ada", "/a", "python", "/a/train.py")):
        assert kind_of(apart) == apart


def test_a_checkout_with_the_marks_of_two_repositories_joins_them():
    apart = all_of(("/a", "r"), ("/b", "u"))
    assert apart.directories_like("/b") == ("/b",)
    assert seen(apart, "/c", "ru")[0].directories_like("/b") == ("/a", "/b", "/c")


def test_kinds_leave_a_directory_that_another_repository_takes_and_follow_their_own():
    assert seen(all_of(("/a", "r"), ("/b", "r")), "/a", "x")[1] == {"/a": "/b"}
    replaced, moved = seen(all_of(("/a", "r")), "/a", "x")
    assert moved == {"/a": "/a (replaced, r)"}
    found, moved = seen(replaced, "/b", "r")
    assert (moved, found.directories_like("/b")) == ({"/a (replaced, r)": "/b"}, ("/b",))


def test_a_node_takes_the_directory_that_its_head_has():
    head, node = all_of(("/a", "r"), ("/b", "r")), all_of(("/c", "r"))
    node, _ = node.with_checkout("/b", head.checkout_of("/b"))
    assert node.directories_like("/c") == ("/a", "/c", "/b")


def test_very_many_clones_keep_the_first_directory_and_the_common_mark():
    repositories = all_of(*((f"/{number}", (f"own {number}", "root")) for number in range(3 * MAX_LISTED)))
    (only,) = repositories.known
    assert (len(only.marks), len(only.folders[""]), only.folders[""][0]) == (MAX_LISTED, MAX_LISTED + 1, "/0")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["/a", "/b", "/a/sub"]),
            st.sampled_from(["r", "u", "ru", "x"]),
            st.sampled_from(["", "sub"]),
            st.sampled_from([None, "/a", "/c"]),
        ),
        min_size=1,
    )
)
def test_a_directory_has_one_place_and_seeing_it_again_changes_nothing(checkouts):
    repositories = all_of(*checkouts)
    real = [d for each in repositories.known for its in each.folders.values() for d in its if "(" not in d]
    assert len(real) == len(set(real))
    assert seen(repositories, *checkouts[-1])[0] is repositories


def test_a_kind_takes_over_runs_pairs_failed_suspensions_and_the_trees_mean():
    a, b, other = Kind("ada", "/a", "train"), Kind("ada", "/b", "train"), Kind("ada", "/c", "tune")
    runs = [Run(run_s=10.0, ended_at=at) for at in (1.0, 2.0, 3.0)]
    tree = RunTimeTree((), 0.0, {"group ada /b": 5.0}, 8)
    knowledge = Knowledge({a: runs[1:2], b: runs}, tree=tree, unsuspendable=[b.short_id])
    knowledge.slowdowns.forbid(b.short_id, other.short_id)
    knowledge.slowdowns.speeds[f"{a.short_id} beside {other.short_id}"] = 0.9
    knowledge.slowdowns.mps.speeds[f"{a.short_id} beside {b.short_id}"] = 0.7

    knowledge.rename({b: a})

    assert (list(knowledge.histories), knowledge.runs_of(a)) == ([a], tuple(runs))
    assert (knowledge.unsuspendable, knowledge.tree.by_name["group ada /a"]) == ({a.short_id}, 5.0)
    assert knowledge.slowdowns.summed_speed(a.short_id, other.short_id) == 0
    assert knowledge.slowdowns.mps.summed_speed(a.short_id, a.short_id) == 1.4
